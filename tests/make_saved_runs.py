"""Write the saved-run fixtures that the current format lacks: `python -m tests.make_saved_runs`."""

import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.cases import CASES
from thetakit.runs.folder import FORMAT_VERSION, PREDICTIONS, REPORT

SAVED_RUNS = Path(__file__).parent / "saved_runs"


def main():
    for case in CASES:
        folder = SAVED_RUNS / f"format-{FORMAT_VERSION}" / str(case)
        if folder.exists():
            continue
        with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            run = case.train(case.write(case.samples(), Path(scratch)), Path(scratch, "run"))
            # Opening a run reads neither of these.
            shutil.copytree(run.path, folder / "run", ignore=shutil.ignore_patterns(REPORT, PREDICTIONS))
            run.predict(case.write(case.samples(seed=1), folder)).to_csv(folder / "expected.csv", index=False)
        print(folder.name)


if __name__ == "__main__":
    main()
