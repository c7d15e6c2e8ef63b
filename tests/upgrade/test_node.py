"""Today's package is installed over the last release's, in the middle of a repair on a Kubernetes node."""
import shutil

import pytest

from lab import release
from lab.common import wait_for
from lab.driver import APT, index_debs, install, loaded, NEW, OLD, our_package
from lab.node import container, GPU, GPU_JOB, IDLE, NAME, pod_spec, running_node, same_containers

OPERAND = "nvidia.com/gpu.deploy.dcgm"
PERSISTENCED = "nvidia-persistenced.service"

# The service keeps the GPU open until the file is there. It is stopped last, after the units of StopUnits=.
SLOW_STOP = """[Service]
ExecStop=/bin/sh -c 'until [ -e /run/go-on ]; do sleep 1; done'
TimeoutStopSec=infinity
"""


@pytest.fixture
def node(tmp_path):
    shutil.copy(our_package("deb"), tmp_path)
    index_debs(tmp_path)
    with running_node(**{"gpu-lockstep.deb": release.package(), "today": tmp_path}) as node:
        node.enrol()
        yield node
        print(node.guest.journal())


def unit_state(guest, unit):
    return guest.out(f"systemctl show --value -p ActiveState {unit}")


def running_program(guest):
    return guest.out(f"sha256sum </proc/{guest.main_pid('gpu-lockstep')}/exe")


def footprint(node):
    """What the repair holds while it waits."""
    metadata = node.get()["metadata"]
    return {"cordoned": node.is_cordoned(),
            "mark": metadata["annotations"].get("gpu-lockstep.io/cordon"),
            "operand": metadata["labels"][OPERAND],
            "slots": [slot["metadata"]["uid"] for slot in node.plane.slots()],
            "units": [unit_state(node.guest, unit) for unit in ("model.service", PERSISTENCED)],
            "loaded": loaded(node.guest)}


def test_the_package_is_upgraded_while_the_driver_is_being_freed(node):
    guest = node.guest
    node.plane.kubectl("label", "node", NAME, f"{OPERAND}=true")
    node.deploy("web", pod_spec(container("web", IDLE)))
    node.deploy("train", pod_spec(container("train", GPU_JOB, resources=GPU)))
    web, train = node.ready_pod("web"), node.ready_pod("train")

    guest.write("/run/systemd/system/model.service", "[Service]\nExecStart=/usr/bin/gpu-job\n")
    guest.write(f"/run/systemd/system/{PERSISTENCED}.d/slow-stop.conf", SLOW_STOP)
    guest.run("systemctl daemon-reload; systemctl start model")
    guest.hook("log", "drain restore", "echo $1 >>/run/hooks-passed")
    guest.configure("StopUnits=model")

    install(guest, NEW)
    wait_for("the last service to be stopping", lambda: unit_state(guest, PERSISTENCED) == "deactivating",
             timeout=600, interval=1)
    repair = guest.await_state("quiescing", PERSISTENCED)["repair"]
    held = footprint(node)
    assert held["cordoned"] and held["mark"] == repair and len(held["slots"]) == 1
    assert "paused" in held["operand"]
    assert held["units"] == ["inactive", "deactivating"]
    assert held["loaded"] == OLD

    # From a repository, where apt takes only a higher version.
    released = running_program(guest)
    guest.write("/etc/apt/sources.list", "deb [trusted=yes] file:/lab/today ./\n")
    guest.run(f"{APT} update; {APT} upgrade", timeout=600)
    assert "(commit " in guest.out("lockstepctl --version")
    node.enrol()
    assert guest.await_state("quiescing", PERSISTENCED)["repair"] == repair
    assert running_program(guest) != released
    assert footprint(node) == held

    guest.run("touch /run/go-on")
    node.await_healthy(NEW)
    assert node.get()["metadata"]["labels"][OPERAND] == "true"
    assert unit_state(guest, "model.service") == "active"
    assert guest.out("cat /run/hooks-passed").split() == ["drain", "restore"]
    assert node.driver_seen_by(node.ready_pod("train", other_than=train)) == NEW
    assert same_containers(web, node.ready_pod("web"))

    [entry] = guest.ctl("history")["repairs"]
    assert [entry[key] for key in ("result", "remedy", "from", "to")] == ["repaired", "reload", OLD, NEW]
    assert guest.ctl("status")["last_repair"]["id"] == repair
    assert guest.journal().count("Unloading driver") == 1
