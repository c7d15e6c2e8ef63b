"""What the gate tries before it disturbs anybody, with the real DKMS."""
import pytest

from lab import driver, rollout
from lab.common import wait_for
from lab.dkms import dkms_repositories, publish, SIGNER
from lab.driver import APT, NEW, OLD
from lab.guest import Guest
from lab.image import Image
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

GATE = "[Packages]\nUpgrades=gate\nRollback=no"
TEST_BUILDS = "/var/cache/gpu-lockstep/trial"
SIGN_HELPER = "/etc/dkms/sign_helper.sh"
BUILDING = f"Starting a test build of driver {NEW} for kernel"
DKMS_FILES = "find /var/lib/dkms /etc/dkms /usr/src /lib/modules/*/ -maxdepth 2 -printf '%p %C@\\n' | sort"


def have_dkms_sign(guest):
    guest.run("cp /lab/dkms/mok.* /var/lib/dkms")

    # DKMS 2 signs only through its helper, which has a place of its own for the key.
    if guest.succeeds(f"test -e {SIGN_HELPER}"):
        guest.run("cp /lab/dkms/mok.key /root/mok.priv; cp /lab/dkms/mok.pub /root/mok.der;"
                  f"chmod +x {SIGN_HELPER}; echo sign_tool={SIGN_HELPER} >>/etc/dkms/framework.conf")


@pytest.fixture(scope="module")
def start():
    image = Image()
    with Guest(image, {**driver.payload(image), "dkms": dkms_repositories()}) as guest:
        driver.set_up_deb_host(guest)
        have_dkms_sign(guest)
        guest.hook("witness", "drain", "touch /run/drained")
        guest.as_found = guest.out(DKMS_FILES), guest.main_pid("nvidia-persistenced")
        rollout.publish(guest)
        guest.configure(GATE)
        assert guest.ctl("repair --wait")["result"] == "not-needed"
        yield Snapshot(guest)


def assert_undisturbed(guest):
    assert (guest.out(DKMS_FILES), guest.main_pid("nvidia-persistenced")) == guest.as_found
    assert not guest.succeeds("test -e /run/drained")
    assert f"on driver {OLD}" in guest.out("nvidia-smi")


def survey_again(guest):
    """Sooner than in half an hour."""
    surveyed = "grep -o '\"surveyed\": *[0-9]*' /var/lib/gpu-lockstep/pending.json"
    guest.run(f'before=$({surveyed}); touch /etc/apt/apt.conf.d/60lab; {APT} update;'
              f'while [ "$({surveyed})" = "$before" ]; do sleep 2; done', timeout=900)


def test_a_driver_that_does_not_support_the_gpu_waits(guest):
    publish(guest, "unsupported")
    guest.await_state("waiting", "(device 0005): branch 470 is the last that supports it")
    assert BUILDING not in guest.log()
    assert_undisturbed(guest)


def test_a_test_build_fails_with_nobody_disturbed(guest):
    publish(guest, "unbuildable")
    reason = guest.await_state("waiting", f"Driver {NEW} does not build", timeout=900)["reason"]
    log = f"{TEST_BUILDS}/builds/{guest.image.release}/make.log"
    assert "error: #error this kernel is not supported" in reason and log in reason
    assert "this kernel is not supported" in guest.out(f"cat {log}")

    survey_again(guest)
    assert guest.log().count(BUILDING) == 1

    guest.run(f"rm {log}")
    survey_again(guest)
    assert guest.log().count(BUILDING) == 2
    guest.await_state("waiting", f"Driver {NEW} does not build")
    assert_undisturbed(guest)

    publish(guest, "good")
    wait_for("a build of the mended package", lambda: guest.log().count(BUILDING) == 3, timeout=900, interval=2)


def test_an_upgrade_waits_for_room_in_boot(guest):
    guest.run("mkdir /run/boot; cp -a /boot/. /run/boot;"
              "mount -t tmpfs -o size=$(($(du -sm /boot | cut -f1) + 3))M boot /boot; mv /run/boot/* /boot")
    publish(guest, "good")
    guest.await_state("waiting", "too little room for the upgrade: /boot has ")
    assert BUILDING not in guest.log()
    guest.run("umount /boot")
    assert_undisturbed(guest)

    guest.run(f"touch /etc/apt/apt.conf.d/60lab; {APT} update")
    wait_for("the upgrade to go on", lambda: BUILDING in guest.log(), timeout=900, interval=2)


def test_the_drained_host_does_not_compile(guest):
    built = f"/var/lib/dkms/nvidia/{NEW}/{guest.image.release}/x86_64"
    publish(guest, "good")
    guest.run(f"until grep -qx {NEW} /sys/module/nvidia/version; do sleep 2; done", timeout=900)
    guest.await_driver(NEW)
    assert guest.succeeds("test -e /run/drained") and guest.log().count(BUILDING) == 1

    log = guest.out(f"cat {built}/log/make.log")
    assert "Reused the test build" in log and "CC [M]" not in log
    assert guest.out("modinfo -F signer nvidia") == SIGNER
    guest.run(f"while [ -e {TEST_BUILDS} ]; do sleep 1; done")
    assert guest.out("find /etc/dkms -name 'nvidia*'") == ""

    # A person's build compiles, and gives the same bytes.
    guest.run(f"cp -r {built}/module /run/reused; rm -r {built}; dkms build nvidia/{NEW}", timeout=900)
    assert "CC [M]" in guest.out(f"cat {built}/log/make.log")
    guest.run(f"diff -r /run/reused {built}/module")
