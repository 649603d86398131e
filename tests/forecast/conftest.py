import pytest

import thetakit


@pytest.fixture
def train(tmp_path):
    """Trains on the table as a file, and gives the run with its forecast of that file."""

    def trained(table, target=None, horizon=3, **options):
        number = len(list(tmp_path.glob("*.csv")))
        table.to_csv(path := tmp_path / f"{number}.csv", index=False)
        out = tmp_path / f"run{number}"
        run = thetakit.train_forecast(path, target, horizon=horizon, out=out, **options)
        return run, run.predict(path)

    return trained
