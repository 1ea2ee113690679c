import pytest

from encoders import embeddings_server, write_encoder


@pytest.fixture(scope="session")
def encoder_dir(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture
def server():
    with embeddings_server() as running:
        yield running
