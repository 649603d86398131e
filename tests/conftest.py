import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("THETAKIT_DATA")
    if not folder:
        pytest.skip("THETAKIT_DATA is not set")
    return Path(folder)
