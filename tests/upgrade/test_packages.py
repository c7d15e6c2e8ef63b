"""Today's packages replace the last release's, under a container that a reload of systemd would cut off the GPU."""
import pytest

from lab import release
from lab.docker_host import docker_host, has_gpu, run_and_count_reloads, start_container
from lab.driver import APT, OLD
from lab.snapshot import Snapshot


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    released = {f"released.{kind}": release.package(kind) for kind in ("deb", "rpm")}
    with docker_host(tmp_path_factory.mktemp("docker"), **released) as guest:
        yield Snapshot(guest)


@pytest.fixture
def guest(start):
    with start.restored() as guest:
        yield guest


# The release's .rpm owns its units, and their removal sets off the trigger in systemd's package.
@pytest.mark.parametrize("install, upgrade, remove", [
    (f"{APT} install /lab/released.deb", f"{APT} install /lab/gpu-lockstep.deb", f"{APT} purge gpu-lockstep"),
    ("rpm -i --nodeps /lab/released.rpm", "rpm -U --nodeps --notriggers /lab/gpu-lockstep.rpm", "rpm -e gpu-lockstep"),
], ids=["deb", "rpm"])
def test_the_upgrade_costs_no_container_its_gpu(guest, install, upgrade, remove):
    guest.run(install, timeout=600)
    start_container(guest, "legacy", "--gpus all")

    _, reloads = run_and_count_reloads(guest, upgrade)
    assert has_gpu(guest, "legacy") and reloads == 0
    assert "commit" in guest.out(f"/proc/{guest.main_pid('gpu-lockstep')}/exe --version")

    guest.run("docker rm -f legacy; systemctl daemon-reload; systemctl restart gpu-lockstep")
    guest.await_driver(OLD)
    assert guest.out("systemctl is-enabled gpu-lockstep") == "enabled"
    assert "gpu-lockstep-unbridge.service" in guest.out("systemctl show -p Wants multi-user.target")
    guest.run(remove, timeout=600)
