import pytest

from tests.samples import write_tiny_dinov2


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return str(write_tiny_dinov2(tmp_path_factory.mktemp("labelling") / "backbone", width=16, grid=4))
