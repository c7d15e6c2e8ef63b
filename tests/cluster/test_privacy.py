"""What only root may read reaches nothing that others can. tests/node/test_shared_host.py has the other users."""
import json
import subprocess

import pytest

from lab.common import finished_files, stop, wait_for
from lab.views import events_of

SECRET = "s3cr3t"
SHORT_TIMEOUT = "[Repair]\nValidateTimeout=1s"


def hook(phase, status):
    return lambda rig: rig.hook("site", phase, f"echo token={SECRET}; exit {status}")


def process(rig):
    rig.host.add_process(50, SECRET, maps=f"/home/{SECRET}/libcuda.so.{rig.target}")


def process_in_a_pod(rig):
    rig.add_pod("bare", bare=True)
    uid = rig.pods()["bare"]["metadata"]["uid"]
    rig.host.add_process(50, SECRET, f"/kubepods/besteffort/pod{uid}/{'ab' * 32}", holds="/dev/nvidia0")


def public_texts(rig):
    files = [path for path in finished_files(rig.folder, "run/*") if path.is_file() and path.stat().st_mode & 0o004]
    assert rig.folder / "run/story.json" in files
    return {"files": [path.read_text() for path in files], "node": rig.node(), "events": events_of(rig),
            "slots": rig.plane.slots(), "signals": (rig.folder / "signals").read_text()}


@pytest.mark.parametrize("arrange, state, code, event", [
    (hook("may-start", 75), "waiting", "hook-waiting", "GPUDriverBlocked"),
    (hook("drain", 1), "waiting", "back-off", "GPUDriverBackedOut"),
    (hook("validate", 1), "failed", "repair-failed", "GPUDriverFailed"),
    (process, "waiting", "process", "GPUDriverBlocked"),
], ids=["a hook that waits", "a hook that backs out", "a hook that fails", "a process"])
def test_others_get_the_kind_of_blocker(rig, arrange, state, code, event):
    arrange(rig)
    rig.start(SHORT_TIMEOUT)
    with open(rig.folder / "signals", "w") as signals:
        monitor = subprocess.Popen(["dbus-monitor", "--system", "type=signal"], env=rig.environment, stdout=signals)
    try:
        wait_for("the monitor", (rig.folder / "signals").read_text)
        rig.upgrade()
        assert rig.ctl("repair").returncode == 0
        status = rig.await_state(state, SECRET)
        wait_for("the Node", lambda: rig.node()["metadata"]["annotations"].get("gpu-lockstep.io/blockers") == code)
        wait_for("the signal", lambda: code in (rig.folder / "signals").read_text())
        wait_for("the Event", lambda: event in dict(rig.events()))
    finally:
        stop(monitor)

    public = public_texts(rig)
    assert {name: text for name, text in public.items() if SECRET in json.dumps(text)} == {}
    assert code in (rig.folder / "run/story.json").read_text()

    assert SECRET in status["blockers"][0]["message"] and SECRET in rig.log()
    assert SECRET in (rig.folder / "run/story-private.json").read_text()
    assert "\\x02" not in json.dumps(status) + rig.log() + rig.ctl("history").stdout


def test_a_pods_blocker_does_not_name_its_process(rig):
    process_in_a_pod(rig)
    rig.upgrade()
    rig.start()
    assert rig.await_state("waiting", "a process of it uses the driver")["blockers"][0]["code"] == "bare-pod"
    assert SECRET not in (rig.folder / "run/story.json").read_text() and SECRET in json.dumps(rig.plan()[1]["pods"])
