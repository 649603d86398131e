"""Print pip constraints that hold each dependency at the oldest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path


def oldest_pins() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["heic"], *extras["torch"]]
    return [re.match(r"[\w-]+>=[\d.]+", requirement)[0].replace(">=", "==") for requirement in requirements]


if __name__ == "__main__":
    print(*oldest_pins(), sep="\n")
