"""A module's tests share one boot, so after a failure the rest would only wait out their timeouts."""
import pytest

spoilt = set()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    if (yield).get_result().failed:
        spoilt.add(item.module)


def pytest_runtest_setup(item):
    if item.module in spoilt:
        pytest.fail("not run: an earlier test has left this guest in an unknown state", pytrace=False)
