import pytest


@pytest.fixture(scope="session")
def working_folder(tmp_path_factory):
    """One for all, as for a reader, so that the demo is simulated and run once."""
    return tmp_path_factory.mktemp("reader")
