import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference files and answers, which is kept beside the checkout."""
    if not REFERENCE_DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the reference data are not in ../shared/data")
    return REFERENCE_DATA
