"""Adds the last release's records to tests/cluster/records. See the README there."""
import json
import tempfile
from pathlib import Path
from typing import Any

from lab import release
from lab.common import progress, SOURCE, write
from lab.enrolled import EnrolledPlane
from lab.rig import BOOT_ID, PERSISTENCED_PID, Rig
from upgrade.stages import Scene, STAGES

RECORDS = SOURCE / "tests/cluster/records" / release.COMMIT[:7]
NAMES = ["idle-paused", "waiting-armed", "draining-hook", "draining-pod", "quiescing", "upgrading", "reloading",
         "rebooting-before-shutdown", "validating", "restoring", "failed-retry"]


def surroundings(scene: Scene) -> dict[str, Any]:
    """The cluster and the host that go with the record."""
    rig = scene.rig
    node = rig.node()
    # It may name the rig's folder, and the daemon writes it again.
    node["metadata"]["annotations"].pop("gpu-lockstep.io/reason", None)
    slots = rig.plane.slots()
    return {
        "name": rig.name,
        "boot_id": BOOT_ID,
        "node_uid": node["metadata"]["uid"],
        "node": {"metadata": {key: node["metadata"][key] for key in ("labels", "annotations")}, "spec": node["spec"]},
        "slot_uid": slots[0]["metadata"]["uid"] if slots else None,
        "slot": essentials(slots[0]) if slots else None,
        "pods": [name for name, pod in rig.pods().items() if "deletionTimestamp" not in pod["metadata"]],
        "installed": rig.target,
        "loaded": (rig.host.root / "sys/module/nvidia/version").read_text().strip(),
        "persistenced_runs": (rig.host.root / f"proc/{PERSISTENCED_PID}").exists(),
        "calls": rig.calls,
        "hooks_passed": scene.hooks_passed.read_text(),
        # An operation that is held has no outcome yet, and is carried out when it is asked for again.
        "operations": scene.operations[:len(scene.outcomes)],
        "outcomes": scene.outcomes,
    }


def essentials(slot: Any) -> dict[str, Any]:
    metadata = {key: value for key, value in slot["metadata"].items()
                if key in ("name", "labels", "annotations", "ownerReferences")}
    return {"metadata": metadata, "data": slot["data"]}


def capture(rig: Rig, name: str) -> None:
    progress(f"capturing {name}")
    scene = Scene(rig, STAGES[name].configuration)
    rig.program = release.daemon()
    STAGES[name].reach(scene)
    write(RECORDS / name / "record.json", scene.record_path.read_text())
    write(RECORDS / name / "surroundings.json", json.dumps(surroundings(scene), indent=1) + "\n")


def main() -> None:
    with EnrolledPlane() as plane:
        plane.enrol()
        plane.set_policy(conf="")
        for name in NAMES:
            with tempfile.TemporaryDirectory(prefix="gpu-lockstep-rig.") as folder:
                rig = Rig(plane, Path(folder))
                try:
                    capture(rig, name)
                finally:
                    rig.close()


if __name__ == "__main__":
    main()
