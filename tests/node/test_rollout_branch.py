"""The end of a branch on Ubuntu, with the real apt, unattended-upgrades and DKMS."""
import pytest

from lab import driver, ubuntu
from lab.dkms import dkms_repositories, NEXT_BRANCH, publish
from lab.driver import APT, loaded, OLD
from lab.guest import Guest
from lab.image import Image
from lab.rollout import await_end, gate, last_id, SAVED
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

PACKAGES = "dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\\n' '*nvidia*' | grep ^installed"
MANUAL = "apt-mark showmanual | grep nvidia"


@pytest.fixture(scope="module")
def start():
    image = Image()
    with Guest(image, {**driver.payload(image), "dkms": dkms_repositories()}) as guest:
        driver.plug_in_gpu(guest)
        guest.run("rm /usr/bin/dpkg-repack")
        publish(guest, "ubuntu")
        guest.run(f"{APT} install nvidia-driver-535", timeout=900)
        driver.finish_deb_host(guest)
        guest.write("/etc/apt/apt.conf.d/61lab", ubuntu.ALLOWED_ORIGINS)
        yield Snapshot(guest)


def test_the_jump_waits_behind_the_gate_is_installed_and_is_undone_by_a_rollback(guest):
    as_found = guest.out(PACKAGES)
    # The archive still has the installed driver, which the way back needs on a host with no dpkg-repack.
    publish(guest, "ubuntu")
    guest.configure("Mode=report\n[Packages]\nUpgrades=gate")
    guest.run(f"until [ -e {SAVED}/{OLD}/set.json ]; do sleep 1; done", timeout=600)

    publish(guest, "jump")
    guest.run("unattended-upgrade", timeout=900)
    status = guest.await_status("the survey", lambda s: s["pending"], timeout=900)
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status; NO_COLOR=1 lockstepctl plan").stdout)
    assert status["pending"]["version"] == NEXT_BRANCH and guest.out(PACKAGES) == as_found

    before = last_id(guest)
    gate(guest)
    assert await_end(guest, before)["last_repair"]["result"] == "repaired"
    assert loaded(guest) == NEXT_BRANCH and f"on driver {NEXT_BRANCH}" in guest.out("nvidia-smi")
    assert f"nvidia-driver-535 {OLD}-{ubuntu.TRANSITIONAL_REVISION}" in guest.out(PACKAGES)
    assert guest.out(MANUAL) == "nvidia-driver-535"
    assert guest.succeeds("systemctl is-active nvidia-persistenced")

    assert guest.ctl("rollback --wait")["result"] == "rolled-back"
    guest.await_state("idle", f"approve {NEXT_BRANCH}")

    assert loaded(guest) == OLD and f"on driver {OLD}" in guest.out("nvidia-smi")
    assert (guest.out(PACKAGES), guest.out(MANUAL)) == (as_found, "nvidia-driver-535")
    assert NEXT_BRANCH not in guest.out("dkms status")
