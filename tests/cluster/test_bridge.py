"""A bridged node on the real API server. The bridge itself is a folder of files here."""
import json
import time

from lab.common import wait_for
from lab.host import NEW, OLD
from lab.rig import container, GPU

KEPT = f"usr/lib/gpu-lockstep/kept/{OLD}"
BRIDGE = "run/gpu-lockstep/bridge"
SINCE = 1_790_000_000


def put_up_bridge(host):
    host.write(f"{KEPT}/kept.json", json.dumps({"format": 1, "version": OLD}))
    host.write(f"{BRIDGE}.json", json.dumps(
        {"format": 1, "stamp": 1, "order": "up-0", "loaded": OLD, "tested": True, "since": SINCE * 10**6}))
    (host.root / KEPT / "lib").mkdir()
    host.link(BRIDGE, f"../../{KEPT}")
    host.write("etc/ld.so.conf", f"/{BRIDGE}/lib\n" + (host.root / "etc/ld.so.conf").read_text())
    host.add_libraries(OLD, f"{BRIDGE}/lib")


def test_it_stays_open_for_the_jobs_of_the_upgrade_and_then_drains(plane, rig):
    rig.add_pod("first-holder", owner="Job", restartPolicy="Never")
    rig.upgrade()
    put_up_bridge(rig.host)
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

    rig.on_order = reload
    plane.api("DELETE", f"{rig.pods_path}/later")
    assert f"Driver {NEW} has replaced {OLD}" in rig.await_result("repaired")["message"]
    wait_for("the mark to go", lambda: "gpu-lockstep.io/bridged-since" not in rig.node()["metadata"]["annotations"])
