"""The service as an .rpm under the real zypper, with packages shaped like SUSE's. The guest itself is still Debian."""
from pathlib import Path

import pytest

from lab import driver, suse
from lab.common import run
from lab.driver import NEW, OLD
from lab.guest import Guest
from lab.image import Image
from lab.rollout import await_end, gate, last_id, SAVED
from lab.snapshot import Snapshot
from lab.suse import ZYPPER

WAKE_FILE = "/run/gpu-lockstep/packages-changed"
BUILT_FOR = {OLD: "6.4.0-150600.21", NEW: "6.4.0-150600.23.7"}
REFUSAL = "Upgrades=gate is refused on this host"

pytestmark = [pytest.mark.slow, pytest.mark.needs("zypper")]


def files_of(package, tree):
    run("dpkg-deb", "--extract", package, tree)
    files = [path for path in tree.rglob("*") if path.is_file() and not path.is_symlink()]
    return {str(path.relative_to(tree)): path.read_bytes() for path in files}


def make_repositories(work, standin, ours):
    (out := work / "suse").mkdir()

    for version, kernel in BUILT_FOR.items():
        libraries = files_of(standin / f"deb/{version}/libnvidia-compute.deb", work / f"libraries-{version}")
        modules = files_of(standin / f"deb/{version}/linux-modules-nvidia.deb", work / f"modules-{version}")

        suse.add_libraries(out / version, version, libraries)
        suse.add_module(out / version, version, kernel, {Path(path).name: data for path, data in modules.items()})

    # rpm knows nothing of what dpkg has installed, so one package vouches for it.
    needs = {line for line in run("rpm", "-qpR", ours).stdout.splitlines() if not line.startswith(("rpmlib", "config"))}
    driver.make_rpm(work, out / "base", "lab-base", "1", [], header="\n".join(f"Provides: {need}" for need in needs))
    return out


def publish(guest, version):
    guest.write("/etc/zypp/repos.d/lab.repo", suse.repository_file(f"dir:///lab/suse/{version}"))
    guest.run(f"{ZYPPER} refresh --force")


@pytest.fixture(scope="module")
def following(tmp_path_factory):
    image, ours = Image(), driver.our_package("rpm")
    repositories = make_repositories(tmp_path_factory.mktemp("zypper"), driver.standin_packages(image), ours)
    payload = {"lab-gpu.ko": driver.gpu_module(image), "gpu-lockstep.rpm": ours, "suse": repositories}

    with Guest(image, payload) as guest:
        guest.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        guest.write("/etc/zypp/zypp.conf", suse.SETTINGS)
        driver.plug_in_gpu(guest)
        guest.run(f"rpm -i /lab/suse/base/*/*.rpm; rpm -i --nodeps /lab/suse/{OLD}/*/*.rpm", timeout=600)
        driver.bring_up(guest)

        publish(guest, OLD)
        guest.run(f"{ZYPPER} --no-gpg-checks install /lab/gpu-lockstep.rpm", timeout=600)
        guest.await_driver(OLD)
        yield Snapshot(guest)


@pytest.fixture(scope="module")
def start(following):
    with following.restored() as guest:
        gate(guest)
        await_saved(guest)
        return Snapshot(guest)


def await_saved(guest):
    guest.run(f"until [ -e {SAVED}/{OLD}/set.json ]; do sleep 1; done", timeout=300)


def update(guest):
    publish(guest, NEW)
    guest.run(f"rm -f {WAKE_FILE}; {ZYPPER} update; test -e {WAKE_FILE}", timeout=600)
    guest.await_driver(NEW)


@pytest.mark.starts_from("following")
def test_the_gate_is_refused_and_the_packages_are_saved(guest):
    gate(guest)
    status = guest.await_status("the refusal", lambda status: status["warnings"])

    assert [warning["code"] for warning in status["warnings"]] == ["gate-refused"]
    assert REFUSAL in guest.out("lockstepctl status")
    await_saved(guest)


def test_zypper_update_is_repaired(guest):
    update(guest)

    log = guest.journal()
    assert log.count(f"The verdict is ok: driver {OLD}, on the bridge, with {NEW} installed.") == 1
    assert "/var/log/zypp/history" in log
    assert "The verdict is mismatch" not in log and "The verdict is broken" not in log
    assert guest.succeeds("nvidia-smi; systemctl is-active nvidia-persistenced")


def test_a_rollback_although_the_repository_has_only_the_new_driver(guest):
    update(guest)
    before = last_id(guest)
    guest.run("lockstepctl rollback")

    status = await_end(guest, before)
    assert (status["state"], status["last_repair"]["result"]) == ("idle", "rolled-back"), status["reason"]
    assert driver.loaded(guest) == OLD and guest.succeeds("nvidia-smi; systemctl is-active nvidia-persistenced")
    assert NEW not in guest.out("rpm -qa") and guest.succeeds("rpm --verify --all --nofiles")
    assert guest.journal().count(f"{REFUSAL}. ") == 1


def test_the_refusal_is_logged_once_and_ends_with_the_setting(guest):
    guest.await_status("the refusal", lambda status: status["warnings"])
    assert guest.journal().count(f"{REFUSAL}. ") == 1

    guest.configure("[Packages]\nUpgrades=follow")
    guest.await_status("the warning to go", lambda status: not status["warnings"])
    guest.run("while [ -e /var/lib/gpu-lockstep/pending.json ]; do sleep 1; done")
    assert guest.succeeds(f"test -e {SAVED}/{OLD}/set.json")
