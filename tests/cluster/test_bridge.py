"""A bridged node on the real API server. The bridge itself is a folder of files here."""
import json
import time

from lab.common import wait_for
from lab.host import BRIDGE, NEW, OLD
from lab.rig import container, GPU

SINCE = 1_790_000_000


def test_it_stays_open_for_the_jobs_of_the_upgrade_and_then_drains(plane, rig):
    rig.add_pod("first-holder", owner="Job", restartPolicy="Never")
    rig.upgrade()
    rig.host.add_bridge(OLD, since=SINCE)
    rig.start("Fence=yes\n[Repair]\nBridge=yes\nRestoreSettings=no")

    status = rig.await_state("waiting", "first-holder")
    assert (status["verdict"], status["bridge"]["since"]) == ("ok", SINCE)
    wait_for("the fleet to know", lambda: "ok, bridged for" in plane.fleet().stdout)
    assert json.loads(plane.fleet("--json").stdout)["nodes"][0]["bridged_since"] == SINCE

    rig.add_pod("later", owner="Job", restartPolicy="Never", containers=[container(**GPU)])
    time.sleep(2)
    assert not rig.is_cordoned() and not plane.slots()

    plane.api("DELETE", f"{rig.pods_path}/first-holder")
    rig.await_state("draining", "later")
    assert rig.is_cordoned() and len(plane.slots()) == 1 and not rig.evictions()

    def reload():
        (rig.host.root / BRIDGE).unlink()
        return rig.reload()

    rig.on_operation = reload
    plane.api("DELETE", f"{rig.pods_path}/later")
    assert f"Driver {NEW} has replaced {OLD}" in rig.await_result("repaired")["message"]
    wait_for("the mark to go", lambda: "gpu-lockstep.io/bridged-since" not in rig.node()["metadata"]["annotations"])
