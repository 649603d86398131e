import pytest

import thetakit
from tests.conftest import reports_skipped
from tests.samples import policies, write_class_folders


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    with reports_skipped():
        return thetakit.train_table(
            policies(300)[["age", "region", "renewed"]],
            "renewed",
            model="logistic",
            validation_fraction=0.2,
            out=tmp_path_factory.mktemp("t") / "<b>run",
        )


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("photos"), 30, side=8)


@pytest.fixture(scope="session")
def image_run(photos, tmp_path_factory):
    with reports_skipped():
        return thetakit.train_images(photos, model="logistic", out=tmp_path_factory.mktemp("i") / "run")
