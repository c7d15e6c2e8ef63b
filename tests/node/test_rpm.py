"""Our .rpm and the stand-in driver's, under the real dnf and rpm. The guest itself is still Debian."""
import pytest

from lab import driver
from lab.common import run
from lab.driver import NEW, OLD
from lab.guest import Guest
from lab.image import Image

DNF = "dnf -y --releasever=9 --nogpgcheck"
WAKE_FILE = "/run/gpu-lockstep/packages-changed"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    image, ours, work = Image(), driver.our_package("rpm"), tmp_path_factory.mktemp("rpm")

    # rpm knows nothing of what dpkg has installed, so one package vouches for it.
    needs = {line for line in run("rpm", "-qpR", ours).stdout.splitlines() if not line.startswith(("rpmlib", "config"))}
    driver.make_rpm(work, work / "base", "lab-base", "1", [], header="\n".join(f"Provides: {need}" for need in needs))

    with Guest(image, {**driver.payload(image), "gpu-lockstep.rpm": ours, "base": work / "base"}) as guest:
        guest.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        guest.write("/etc/yum.repos.d/lab.repo", f"[lab]\nname=lab\nbaseurl=file:///lab/standin/rpm/{NEW}\n")
        driver.plug_in_gpu(guest)
        guest.run(f"rpm -i /lab/base/*/*.rpm /lab/standin/rpm/{OLD}/*/*.rpm", timeout=600)
        driver.bring_up(guest)
        guest.run(f"{DNF} install /lab/gpu-lockstep.rpm", timeout=600)
        guest.await_driver(OLD)
        yield guest


def test_dnf_upgrade_is_repaired(guest):
    assert guest.out("systemctl is-enabled gpu-lockstep") == "enabled"
    guest.run(f"rm -f {WAKE_FILE}; {DNF} upgrade nvidia-driver; test -e {WAKE_FILE}", timeout=600)
    guest.await_driver(NEW)

    log = guest.journal()
    print(log)
    assert log.count(f"The verdict is mismatch: module {OLD}, libraries {NEW}.") == 1
    assert "upgrade of nvidia-driver on" in log and "/var/log/dnf.rpm.log" in log
    assert guest.succeeds("nvidia-smi; systemctl is-active nvidia-persistenced")


@pytest.mark.slow
def test_bare_rpm_is_followed_and_a_cut_off_run_is_not(guest):
    before = driver.loaded(guest)
    target = driver.other(before)

    # What a run leaves that is cut off between installing the new package and erasing the old.
    guest.run(f"rpm -i --force /lab/standin/rpm/{target}/*/*.rpm", timeout=600)
    status = guest.await_status("the cut-off run", lambda s: s["remedy"] == "manual")
    assert "packages-unfinished" in [finding["code"] for finding in status["findings"]]

    guest.run(f"rpm -e nvidia-driver-{before}; ldconfig", timeout=600)
    guest.await_driver(target)


def test_removal(guest):
    guest.run(f"{DNF} remove gpu-lockstep", timeout=600)
    assert not guest.succeeds("systemctl is-active gpu-lockstep")
    assert not guest.out("find /etc/systemd /usr/sbin /usr/share -name '*gpu-lockstep*'")
