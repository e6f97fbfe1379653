import pytest

from lab import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    """For one run, which takes seconds to start, that several tests examine."""
    return Lab(tmp_path_factory.mktemp("lab"))
