"""Today's daemon goes on from records that earlier releases wrote. records/README.md says where they come from."""
import json
import time
from pathlib import Path

import pytest

from lab.common import write
from lab.rig import BOOT_ID, PERSISTENCED_PID
from upgrade.stages import OPERAND, Scene, STAGES, text_hash

RECORDS = Path(__file__).with_name("records")


def load(path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    return json.loads(text)


def set_up_host(scene, then):
    rig = scene.rig
    if then["installed"] != rig.target:
        rig.upgrade()
    rig.host.load(then["loaded"])
    if not then["persistenced_runs"]:
        rig.host.remove(f"proc/{PERSISTENCED_PID}")

    rig.calls = then["calls"]
    scene.operations = then["operations"]
    scene.outcomes = then["outcomes"]
    scene.hooks_passed.write_text(then["hooks_passed"])


def set_up(scene, folder):
    """Makes the rig what the record's node was, and gives the record the rig's name, UIDs and boot ID."""
    rig = scene.rig
    then = load(folder / "surroundings.json", {})
    replacements = {then["name"]: rig.name, then["node_uid"]: rig.node()["metadata"]["uid"], then["boot_id"]: BOOT_ID}
    then = load(folder / "surroundings.json", replacements)

    for name in then["pods"]:
        rig.add_pod(name, bare="bare" in name)
    if load(folder / "record.json", {})["attempt"].get("device_plugin"):
        rig.add_daemon_set("plugin", {OPERAND: "true"})
    rig.plane.api("PATCH", rig.node_path, then["node"])
    if slot := then["slot"]:
        slot["metadata"]["labels"]["gpu-lockstep.io/node"] = f"{text_hash(rig.name):016x}"
        if "deadline" in slot["data"]:
            slot["data"]["deadline"] = str(int(time.time()) + 3600)
        created = rig.plane.api("POST", "/api/v1/namespaces/gpu-lockstep/configmaps", slot)
        replacements[then["slot_uid"]] = created["metadata"]["uid"]
    set_up_host(scene, then)

    # Timeouts count from these uptimes, which have to be of this boot.
    record = load(folder / "record.json", replacements)
    for key, uptime in record.items():
        if key == "entered" or (key.endswith("_began") and uptime):
            record[key] = int(time.monotonic() * 1e6)
    write(scene.record_path, json.dumps(record))
    return record


@pytest.mark.parametrize("name", sorted(str(p.parent.relative_to(RECORDS)) for p in RECORDS.rglob("record.json")))
def test_a_repair_of_the_last_release_goes_on(rig, name):
    stage = STAGES[Path(name).name]
    scene = Scene(rig, stage.configuration)
    record = set_up(scene, RECORDS / name)
    assert record["state"] == stage.state
    if stage.state == "upgrading":
        scene.survey()
    rig.restart()

    # What held the repair in the other states is not set up again.
    if stage.state in ("idle", "rebooting", "failed"):
        rig.await_state(stage.state, stage.says)
        stage.leave(scene)

    stage.assert_ends_healthy(scene)
    if stage.state != "idle":
        assert rig.status()["last_repair"]["id"] == record["repair"]["id"]
