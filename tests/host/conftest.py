import pytest

from lab.host import Host, OLD


@pytest.fixture
def host(tmp_path):
    """Healthy, on the old driver."""
    return Host(tmp_path / "host").install(OLD).load(OLD)
