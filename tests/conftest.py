import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# No test may find real credentials or ask a cloud's metadata service for them.
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=os.environ.get("CANOPYSCALE_TEST_S3", "http://127.0.0.1:9"),
    CPL_AWS_AUTODETECT_EC2="NO",
)


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `data/` (real inputs) and `answers/` (other tools' results)."""
    folder = os.environ.get("CANOPYSCALE_TEST_DATA")
    if not folder:
        pytest.skip("CANOPYSCALE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def scheduler():
    """The address of a real cluster of two worker processes."""
    from canopyscale.core.cluster import local_cluster

    with local_cluster(workers=2) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(scheduler):
    from distributed import Client

    with Client(scheduler) as connected:
        yield connected
