"""What a request arms, and what becomes of it when files cannot be written."""
import json
import os
import shutil
import time

import pytest

from lab.common import finished_files, run, wait_for
from lab.host import lockstepctl, NEW

REQUEST = "gpu-lockstep.io/request"
BUS_OBJECT = ("io.gpu_lockstep.Manager1", "/io/gpu_lockstep/Manager1", "io.gpu_lockstep.Manager1")


def start_blocked(rig):
    rig.host.add_process(50, "job", holds="/dev/nvidia0")
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "job (PID 50)")


def plan(rig, *options):
    """The daemon keeps its record outside the host's folder."""
    shutil.copytree(rig.folder / "state", rig.host.root / "var/lib/gpu-lockstep", dirs_exist_ok=True)
    return lockstepctl("plan", "--root", rig.host.root, *options).stdout


def spoil(path):
    """The file cannot be replaced while a folder has the name of its next version. Returns what undoes that."""
    (obstacle := path.with_name(f"{path.name}.new")).mkdir()
    return obstacle.rmdir


def warnings(rig):
    return [warning["code"] for warning in rig.status()["warnings"]]


def test_what_is_armed_shows_and_can_be_dropped(rig):
    start_blocked(rig)
    assert rig.ctl("repair", "--reboot", "--now").stderr == ""
    assert "armed already: --now --reboot. To drop them all: `lockstepctl disarm`" in rig.ctl("repair").stderr
    assert 'The request "repair --now --reboot" from lockstepctl (PID ' in rig.log()
    assert f", UID {os.getuid()}" in rig.log() and rig.log().count("armed already") == 1

    rig.restart()
    assert rig.status()["armed"] == json.loads(plan(rig, "--json"))["armed"] == ["now", "reboot"]
    for shown in (rig.ctl("status").stdout, plan(rig)):
        assert "Remedy: reboot" in shown and "Armed: --now --reboot" in shown

    assert "Dropped: --now --reboot." in rig.ctl("disarm").stdout
    assert rig.status()["armed"] == [] and "Remedy: reload" in plan(rig)
    rig.host.remove("proc/50")
    rig.await_healthy()
    assert json.loads(rig.ctl("history", "--json").stdout)["repairs"][-1]["remedy"] == "reload"


def test_fleet_arms_and_disarms(rig):
    start_blocked(rig)
    requests = (["retry", "--now"], ["now"]), (["repair", "--reboot"], ["now", "reboot"]), (["disarm"], [])
    for request, armed in requests:
        assert rig.plane.fleet(*request, rig.name).returncode == 0
        wait_for("the request", lambda: REQUEST not in rig.node()["metadata"]["annotations"])
        assert rig.status()["armed"] == armed
    assert '"repair --reboot" on the Node was taken. It adds to options that are armed already: --now' in rig.log()


def test_fleet_asks_for_a_rehearsal(rig):
    rig.start()
    rig.await_healthy()
    rig.plane.set_policy(conf="[Repair]\nBlackout=2000-01-01..2999-01-01")
    wait_for("the policy", lambda: rig.status()["next_window"])

    assert rig.plane.fleet("repair", rig.name, "--reload").returncode == 0
    assert rig.await_state("waiting", "Blackout=")["armed"] == ["reload"]


def test_fleet_waits_for_the_nodes_answer_and_result(rig):
    def ask(verb):
        done = rig.plane.fleet(verb, rig.name, "--wait", "--json", "--timeout=60s")
        return done.returncode, json.loads(done.stdout)

    rig.upgrade()
    rig.start("[Repair]\nMode=report")
    wait_for("the Node's label", lambda: "gpu-lockstep.io/state" in rig.node()["metadata"]["labels"])

    status, reply = ask("retry")
    assert status == 1 and "nothing to retry" in reply["error"]
    assert ask("disarm") == (0, {"message": "The node has taken the request."})
    status, reply = ask("repair")
    assert (status, reply["result"], reply["message"]) == (0, "repaired", rig.status()["last_repair"]["message"])


def test_retry_from_failed_waits_for_a_blackout_until_it_is_told_not_to(rig):
    rig.add_pod("train-holder")
    rig.on_operation = lambda: {"status": "failed", "detail": "No"}
    rig.upgrade()
    rig.start()
    rig.await_state("failed")
    rig.on_operation = rig.reload
    rig.plane.set_policy(conf="[Repair]\nBlackout=2000-01-01..2999-01-01")
    wait_for("the policy", lambda: rig.status()["next_window"])

    rig.ctl("retry")
    assert [b["code"] for b in rig.await_state("failed", "lockstepctl retry --now")["blockers"]] == ["window"]
    assert rig.calls.count("run-operation") == 1
    assert "lockstepctl retry --now" in rig.ctl("repair", "--now").stderr
    assert rig.ctl("retry", "--now", "--wait").returncode == 0
    rig.await_healthy()


def test_reject_and_approve(rig):
    rig.start()
    assert rig.ctl("reject", f"{NEW}-0ubuntu1", "Xid", "79").returncode == 0
    rig.restart()
    assert rig.status()["rejected"] == [{"version": NEW, "reason": "Xid 79", "fleet": False}]
    assert f"Rejected: {NEW} (Xid 79)" in rig.ctl("status").stdout

    assert (rig.ctl("reject", "newest").returncode, rig.ctl("approve", "550.1").returncode) == (2, 1)
    assert rig.ctl("approve", NEW).returncode == 0 and rig.status()["rejected"] == []


@pytest.mark.parametrize("damage", [lambda path: path.write_text('{"format": 1, "sta'), lambda path: path.unlink()],
                         ids=["cut short", "deleted"])
def test_rejections_outlive_the_record(rig, damage):
    rig.start()
    assert rig.ctl("reject", NEW, "Xid 79").returncode == 0
    rig.kill()
    damage(rig.folder / "state/record.json")
    rig.upgrade()
    rig.restart()
    assert rig.status()["rejected"] == [{"version": NEW, "reason": "Xid 79", "fleet": False}]

    rig.ctl("cancel", "--wait")
    assert rig.ctl("resume").returncode == 0
    assert [blocker["code"] for blocker in rig.await_state("idle", "is rejected")["blockers"]] == ["driver-rejected"]
    assert "run-operation" not in rig.calls


def test_rejections_that_are_lost_with_the_record_are_named(rig):
    rig.start()
    rig.kill()
    for name in ("record.json", "rejections.json"):
        (rig.folder / "state" / name).write_text("{")
    rig.restart()
    rig.await_state("failed", "reject them again")
    assert len(finished_files(rig.folder, "state/*.json.*")) == 2


@pytest.mark.parametrize("count, length, is_accepted", [(10000, 40, True), (100000, 1, False), (5, 100000, False)])
def test_no_list_of_users_makes_a_record_that_cannot_be_read(rig, count, length, is_accepted):
    rig.host.add_process(50, holds="/dev/nvidia0")
    rig.upgrade()
    rig.start()
    done = run("busctl", "call", *BUS_OBJECT, "Repair", "a{sv}", 2, "stop-users", "b", "true", "users", "as", count,
               *["\x01" * length] * count, env=rig.environment, check=False)
    assert (done.returncode == 0) == is_accepted and (is_accepted or "At most 10000" in done.stderr)

    rig.restart()
    assert rig.await_state("waiting")["armed"] == ["stop-users"] * is_accepted


@pytest.mark.parametrize("request_, takes_effect", [
    (["pause"], lambda status: status["paused"]),
    (["cancel"], lambda status: status["paused"] and status["state"] == "idle"),
    (["reject", NEW], lambda status: status["rejected"]),
])
def test_a_request_that_holds_us_back_works_unsaved_and_says_so(rig, request_, takes_effect):
    start_blocked(rig)
    fix = spoil(rig.folder / "state/record.json")
    done = rig.ctl(*request_)
    assert done.returncode == 1 and "record.json" in done.stderr and "holds for now" in done.stderr
    wait_for("the effect", lambda: takes_effect(rig.status()))
    assert warnings(rig) == ["record-unsaved"]

    fix()
    wait_for("the save", lambda: not warnings(rig))
    rig.restart()
    assert takes_effect(rig.status())


def test_any_other_request_fails_whole_unless_it_is_saved(rig):
    start_blocked(rig)
    fix = spoil(rig.folder / "state/record.json")
    done = rig.ctl("repair", "--reboot")
    assert done.returncode == 1 and "has no effect" in done.stderr and rig.status()["armed"] == []

    rig.patch(annotations={REQUEST: "cancel"})
    rig.await_state("idle", "paused")
    rig.closing.wait(1)
    assert REQUEST in rig.node()["metadata"]["annotations"]
    fix()
    wait_for("the annotation to go", lambda: REQUEST not in rig.node()["metadata"]["annotations"])


def test_a_history_that_cannot_be_written_is_named_and_written_later(rig):
    rig.start()
    fix = spoil(rig.folder / "state/history.json")
    rig.upgrade()
    rig.await_healthy()
    assert warnings(rig) == ["history-unsaved"] and rig.log().count("history.json") == 1

    fix()
    wait_for("the history", (rig.folder / "state/history.json").exists)
    assert warnings(rig) == []


def test_metrics_that_cannot_be_written_do_not_stay_behind(rig):
    metrics = rig.folder / "run/gpu-lockstep.prom"
    rig.start("[Repair]\nMode=report")
    rig.await_healthy()
    heartbeat = metrics.read_text().split("\ngpu_lockstep_heartbeat_timestamp_seconds ")[1]
    assert 0 <= time.time() - int(heartbeat) < 120

    spoil(metrics)
    rig.upgrade()
    wait_for("the warning", lambda: warnings(rig) == ["metrics-unwritten"])
    assert not metrics.exists()
