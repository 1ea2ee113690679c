import pytest

from slow.deployment.cluster import Release, control_plane
from slow.deployment.programs import require_loopback_alone


@pytest.fixture(scope="session", autouse=True)
def private_network():
    require_loopback_alone()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def release(cluster):
    return Release(cluster)
