"""Upgrades=gate with the real dnf-automatic. There is no cluster: a drain hook closes the host to new work."""
import pytest

from lab.common import wait_for
from lab.driver import NEW, OLD
from lab.gate import Probe
from lab.rollout import kill_daemon_during_install
from lab.rpm_host import DNF, use_repositories
from lab.snapshot import Snapshot
from lab.suite import MISSING

pytestmark = pytest.mark.slow

GATE = "[Packages]\nUpgrades=gate"
DRIVER = f"standin/rpm/{NEW}"
FILE = "/etc/dnf/automatic.conf"
# With an exclusion of the administrator's, and no last newline.
SETTINGS = ("[commands]\napply_updates = yes\nnetwork_online_timeout = 0\n[emitters]\nemit_via = stdio\n"
            "[base]\nexcludepkgs = theirs")
# Debian ships dnf-automatic's code without its script.
AUTOMATIC = "python3 -c 'import sys, dnf.automatic.main as automatic; sys.exit(automatic.main([]))'"


@pytest.fixture(scope="module")
def following(rpm_host):
    with rpm_host.restored() as guest:
        guest.write(FILE, SETTINGS)
        guest.run("rpm -i /lab/more/installed/*/*.rpm")
        guest.hook("close", "drain restore", '[ "$1" = drain ] && touch /run/closed || rm /run/closed')
        return Snapshot(guest)


@pytest.fixture(scope="module")
def start(following):
    """The new driver waits behind the gate, because a kernel with no module is on offer too."""
    with following.restored() as guest:
        use_repositories(guest, DRIVER, "more/kernel-core")
        guest.configure(GATE)
        assert guest.await_state("waiting", "would have no module")["pending"]
        return Snapshot(guest)


def lock_versions(guest):
    guest.run(f"{DNF} versionlock add nvidia-driver kernel-core")
    guest.await_status("nothing to be pending", lambda s: s["state"] == "idle" and not s["pending"])


def version_of(guest, package):
    return guest.out(f"rpm -q --qf '%{{VERSION}}' {package}")


@pytest.mark.starts_from("following")
def test_the_driver_and_the_kernel_wait_and_the_trap_is_refused(guest):
    guest.configure(f"Mode=report\n{GATE}")
    guest.await_status("the finding", lambda s: s["pending"])
    assert "excludepkgs = theirs nvidia-driver*" in guest.out(f"cat {FILE}")

    use_repositories(guest, DRIVER, "more/unrelated", "more/kernel-core")
    guest.run(AUTOMATIC, timeout=600)
    assert [version_of(guest, name) for name in ("unrelated", "nvidia-driver", "kernel-core")] == ["2", OLD, "6.1.0"]

    guest.configure(GATE)
    guest.await_state("waiting", "kernel 9.9.0-1, which the next boot starts, would have no module")
    assert "draining" not in guest.log()


@pytest.mark.needs("versionlock")
def test_versionlock_is_respected(guest):
    lock_versions(guest)
    assert version_of(guest, "nvidia-driver") == OLD


def test_the_probe_never_fails_although_the_daemon_is_killed(guest):
    if "versionlock" not in MISSING:
        lock_versions(guest)

    pid = guest.main_pid("gpu-lockstep")
    kill_daemon_during_install(guest)
    with Probe(guest, lambda: guest.succeeds("test ! -e /run/closed")) as probe:
        if "versionlock" in MISSING:
            use_repositories(guest, DRIVER)
        else:
            guest.run(f"{DNF} versionlock delete nvidia-driver")
        guest.await_driver(NEW)
        wait_for("the probe to see the new driver", lambda: probe.saw(NEW))

    assert guest.main_pid("gpu-lockstep") != pid
    assert probe.saw(OLD) and not probe.failures()
    assert version_of(guest, "nvidia-driver") == NEW and guest.succeeds("rpm --verifydb; dnf check --duplicates")


def test_a_person_is_not_blocked_and_removal_lifts_the_gate(guest):
    guest.run("lockstepctl pause")
    guest.run(f"{DNF} upgrade", timeout=600)
    assert "9.9.0" in version_of(guest, "kernel-core") and version_of(guest, "nvidia-driver") == NEW

    assert guest.succeeds("test -e /var/cache/gpu-lockstep")
    guest.run(f"{DNF} remove gpu-lockstep", timeout=600)
    assert guest.run(f"cat {FILE}").stdout == SETTINGS and not guest.succeeds("test -e /var/cache/gpu-lockstep")
