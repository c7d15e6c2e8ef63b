"""The points at which today's daemon takes over the last release's repair, and how it has to end after each.

tests/cluster/test_released_records.py uses the same table. Of record.json, only fields of the last release are read.
"""
import json
import signal
import time
import uuid
from dataclasses import dataclass
from typing import Any, Callable

from lab.common import finished_files, wait_for, write
from lab.host import KERNEL, NEW, OLD
from lab.rig import BOOT_ID, container, GPU, PERSISTENCED, Rig

OPERAND = "nvidia.com/gpu.deploy.device-plugin"
SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
JOB_PID = 50
DONE = {"status": "done"}

HOOK = """[ ! -e {folder}/holds/$1 ] || exit 75
echo $1 >>{folder}/hooks-passed"""


def text_hash(text: str) -> int:
    """FNV-1a, as in the stamp of pending.json and in a slot's label."""
    value = 0xcbf29ce484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001b3 % 2**64
    return value


class Scene:
    """A node on which a repair has one of everything to undo, and can be held at each step."""

    def __init__(self, rig: Rig, configuration: str = "") -> None:
        self.rig = rig
        self.record_path = rig.folder / "state/record.json"
        self.hooks_passed = write(rig.folder / "hooks-passed", "")
        self.holds = rig.folder / "holds"
        self.holds.mkdir()

        self.operations: list[str] = []
        self.outcomes: dict[str, dict[str, str]] = {}
        self.first_outcome = DONE

        rig.on_operation = self.operate
        rig.on_survey = self.survey
        rig.patch(labels={OPERAND: "true"}, annotations={SCALE_DOWN: "false"})
        rig.hook("all", "drain validate restore", HOOK.format(folder=rig.folder))
        rig.prepare(configuration)

    # What stands in for the host

    def operate(self) -> dict[str, str]:
        """Like the transient unit, an operation outlives the daemon. Asked for again by its ID, it is not repeated."""
        identity = json.loads(self.record_path.read_text())["attempt"]["order"]
        if identity not in self.outcomes:
            self.outcomes[identity] = self.carry_out(self.rig.operation)
        return self.outcomes[identity]

    def carry_out(self, operation: str) -> dict[str, str]:
        self.operations.append(operation)
        while self.is_held(operation) and not self.rig.closing.is_set():
            time.sleep(0.02)

        if not self.outcomes and self.first_outcome != DONE:
            return self.first_outcome
        if self.is_held("kubelet"):
            self.set_ready(False)

        if operation == "upgrade":
            self.rig.upgrade()
            self.survey()
        elif operation == "reload":
            self.rig.reload()
        return DONE

    def survey(self) -> None:
        now = int(time.time() * 1e6)
        # On a host with no package database, the stamp covers only the kernel's release.
        stamp = text_hash(KERNEL) % 2**63
        pending: dict[str, Any] = {"format": 1, "stamp": stamp, "surveyed": now, "manager": "apt"}
        if self.rig.target == OLD:
            pending.update(since=now, version=NEW, requests=[f"nvidia-driver={NEW}"],
                           changes=[{"name": "nvidia-driver", "from": OLD, "to": NEW}])
        self.rig.host.write(f"{self.rig.folder.relative_to('/')}/state/pending.json", json.dumps(pending))

    def reboot(self) -> None:
        """The daemon reads this machine's real boot ID, so it is the record that moves to another boot."""
        self.rig.kill()
        self.record_path.write_text(self.record_path.read_text().replace(BOOT_ID, str(uuid.uuid4())))
        self.rig.reload()
        self.rig.start_persistenced()

    def set_ready(self, ready: bool) -> None:
        self.rig.plane.api("PATCH", f"{self.rig.node_path}/status",
                           {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}})

    # Holding a repair

    def hold(self, step: str) -> None:
        """The step is a phase of the hooks, an operation, or "kubelet", which is not Ready after the operation."""
        (self.holds / step).touch()

    def is_held(self, step: str) -> bool:
        return (self.holds / step).exists()

    def release(self) -> None:
        """Ends the holds, and the pods that are slow to end."""
        rig = self.rig
        for hold in list(self.holds.iterdir()):
            hold.unlink()
        self.set_ready(True)
        for name, pod in rig.pods().items():
            if "slow" in name and "deletionTimestamp" in pod["metadata"]:
                rig.plane.api("DELETE", f"{rig.pods_path}/{name}?gracePeriodSeconds=0")

    def start(self, hold: str = "", upgrade: bool = True) -> None:
        self.rig.add_pod("train-holder")
        if hold:
            self.hold(hold)
        if upgrade:
            self.rig.upgrade()
        self.rig.restart()

    def request(self, *arguments: str) -> None:
        done = self.rig.ctl(*arguments)
        assert done.returncode == 0, done.stderr

    # What can be seen from outside

    def footprint(self) -> dict[str, Any]:
        """All that the repair has done so far. None of it may change while the repair is held."""
        node = self.rig.node()
        annotations = node["metadata"]["annotations"]
        return {
            "cordoned": bool(node["spec"].get("unschedulable")),
            "annotations": {key: annotations.get(key)
                            for key in ("gpu-lockstep.io/cordon", "karpenter.sh/do-not-disrupt", SCALE_DOWN)},
            "operand": node["metadata"]["labels"][OPERAND],
            "slots": [slot["metadata"]["uid"] for slot in self.rig.plane.slots()],
            "units": [call for call in self.rig.calls if PERSISTENCED in call],
            "operations": list(self.operations),
            "hooks": self.hooks_passed.read_text().split(),
        }

    def history(self) -> list[Any]:
        return list(json.loads(self.rig.ctl("history", "--json").stdout)["repairs"])


def pause(scene: Scene) -> None:
    scene.start(upgrade=False)
    scene.request("pause", "for the audit")
    scene.rig.upgrade()


def arm_an_option(scene: Scene) -> None:
    """The repair can end only if the option survives."""
    scene.rig.add_pod("bare-holder", bare=True)
    scene.rig.host.add_process(JOB_PID, "job", holds="/dev/nvidia0")
    scene.start()
    scene.rig.await_state("waiting")
    scene.request("repair", "--evict-bare-pods")


def end_the_job(scene: Scene) -> None:
    scene.rig.host.remove(f"proc/{JOB_PID}")
    # The daemon would notice only at its next poll.
    assert scene.rig.daemon
    scene.rig.daemon.send_signal(signal.SIGHUP)


def evict_a_slow_pod(scene: Scene) -> None:
    scene.rig.add_pod("slow-job", containers=[container(**GPU)])
    scene.start()


def pause_a_slow_operand(scene: Scene) -> None:
    scene.rig.add_daemon_set("slow-plugin", {OPERAND: "true"})
    scene.start()
    wait_for("the operand to be told to end", lambda: any(
        "slow" in name and "deletionTimestamp" in pod["metadata"] for name, pod in scene.rig.pods().items()))


def hold_operation(operation: str) -> Callable[[Scene], None]:
    def enter(scene: Scene) -> None:
        scene.start(hold=operation, upgrade=operation != "upgrade")
        wait_for(f"the {operation} to begin", lambda: operation in scene.operations, interval=0.05)

    return enter


def hold(step: str) -> Callable[[Scene], None]:
    return lambda scene: scene.start(hold=step)


def end_the_reload_as(status: str, detail: str) -> Callable[[Scene], None]:
    def enter(scene: Scene) -> None:
        scene.first_outcome = {"status": status, "detail": detail}
        scene.start()

    return enter


def finish_the_operation(scene: Scene) -> None:
    scene.release()
    wait_for("the operation to end", lambda: scene.outcomes, interval=0.05)


def reboot_and_start(scene: Scene) -> None:
    scene.reboot()
    scene.rig.restart()


def ask(*arguments: str) -> Callable[[Scene], None]:
    return lambda scene: scene.request(*arguments)


def reload_by_hand_and_cancel(scene: Scene) -> None:
    scene.rig.reload()
    write(scene.rig.folder / "run/packages-changed", "")
    scene.request("cancel")


@dataclass(frozen=True)
class Stage:
    state: str
    says: str  # part of the reason
    enter: Callable[[Scene], None]
    configuration: str = ""
    # What happens while no daemon runs. The second daemon then has nothing to wait for.
    meanwhile: Callable[[Scene], None] | None = None
    leave: Callable[[Scene], None] = Scene.release

    # The totals of both daemons
    operations: str = "reload"
    hooks: str = "drain validate restore"
    units: str = "stop start"
    results: str = "repaired"

    def reach(self, scene: Scene) -> Any:
        self.enter(scene)
        return scene.rig.await_state(self.state, self.says)

    def assert_ends_healthy(self, scene: Scene) -> None:
        rig = scene.rig
        rig.await_healthy()
        assert rig.target == NEW

        footprint = scene.footprint()
        assert footprint["operations"] == self.operations.split()
        assert footprint["hooks"] == self.hooks.split()
        assert footprint["units"] == [f"{verb}-unit {PERSISTENCED}" for verb in self.units.split()]
        assert footprint["operand"] == "true"
        assert footprint["annotations"][SCALE_DOWN] == "false"
        assert not [name for name in rig.pods() if "holder" in name]
        assert [entry["result"] for entry in scene.history()] == self.results.split()
        assert not finished_files(rig.folder, "state/*.json.*"), "a file was set aside as unreadable"


GATE = "[Packages]\nUpgrades=gate"
REBOOT = "[Repair]\nReboot=always"
FAIL = end_the_reload_as("failed", "Cannot load the driver")
REFUSE = end_the_reload_as("refused", "nvidia is still in use")

STAGES = {
    "idle-paused": Stage("idle", "paused on this host (for the audit)", pause, leave=ask("resume")),
    "waiting-armed": Stage("waiting", f"job (PID {JOB_PID})", arm_an_option, leave=end_the_job),
    "waiting-after-back-out": Stage(
        "waiting", "nvidia is still in use", REFUSE, leave=ask("repair"), operations="reload reload",
        hooks="drain restore drain validate restore", units="stop start stop start", results="backed-out repaired"),
    "draining-hook": Stage("draining", "exited 75", hold("drain")),
    "draining-pod": Stage("draining", "slow-job to end", evict_a_slow_pod),
    "quiescing": Stage("quiescing", "slow-plugin", pause_a_slow_operand),
    "upgrading": Stage("upgrading", "Installing", hold_operation("upgrade"), GATE, operations="upgrade reload"),
    "reloading": Stage("reloading", "Reloading", hold_operation("reload")),
    "reloading-ended-meanwhile": Stage(
        "reloading", "Reloading", hold_operation("reload"), meanwhile=finish_the_operation),
    "rebooting-before-shutdown": Stage(
        "rebooting", "to go down", Scene.start, REBOOT, leave=reboot_and_start, operations="reboot"),
    "rebooting-rebooted-meanwhile": Stage(
        "rebooting", "to go down", Scene.start, REBOOT, meanwhile=Scene.reboot, operations="reboot"),
    "validating": Stage("validating", "exited 75", hold("validate")),
    "restoring": Stage("restoring", "Ready", hold("kubelet")),
    "failed-retry": Stage(
        "failed", "Cannot load the driver", FAIL, leave=ask("retry"), operations="reload reload",
        hooks="drain drain validate restore", results="failed repaired"),
    "failed-cancel": Stage(
        "failed", "Cannot load the driver", FAIL, leave=reload_by_hand_and_cancel, hooks="drain restore",
        results="failed cancelled"),
}
