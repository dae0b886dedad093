import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real slides, feature bags and reference results."""
    folder = os.environ.get("CLEAR_HPV_TEST_DATA")
    if not folder:
        pytest.skip("CLEAR_HPV_TEST_DATA is not set")
    return Path(folder).resolve()
