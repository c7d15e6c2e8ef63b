"""A module's tests share one boot, so after a failure the rest would only wait out their timeouts."""
import pytest

from lab import driver
from lab.guest import Guest
from lab.image import Image

spoilt = set()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    if (yield).get_result().failed:
        spoilt.add(item.module)


def pytest_runtest_setup(item):
    if item.module in spoilt:
        pytest.fail("not run: an earlier test has left this guest in an unknown state", pytrace=False)


@pytest.fixture(scope="module")
def booted():
    """A host with no kubelet, on the old driver. Modules that need another define their own."""
    image = Image()
    with Guest(image, driver.payload(image)) as guest:
        driver.set_up_deb_host(guest)
        yield guest


@pytest.fixture
def guest(booted):
    cursor = booted.cursor()
    booted.log = lambda: booted.journal(cursor)
    yield booted
    print(booted.log())
