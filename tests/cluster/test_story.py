"""In each state and with each blocker, every view tells the same story, and every command that one advises works."""
import re
import time
from dataclasses import dataclass
from typing import Callable

import pytest

from lab.common import wait_for
from lab.crowd import SLOTS
from lab.host import NEW
from lab.rig import container, GPU
from lab.views import codes, COMMAND, keep_folders_on_host, run_advice, Views

HOLD = "gpu-lockstep.io/hold"
ONLY_READS = re.compile(r"lockstepctl (status|check|fleet)$")
# A command has ended at a word that begins with a capital, or at a comma or a full stop.
RUNS_TOGETHER = re.compile(r" [A-Z][a-z]|,|\.( |$)")


def mismatched(configuration="", before=lambda rig: None):
    def set_up(rig):
        before(rig)
        rig.upgrade()
        rig.start(configuration)

    return set_up


def then(first, state, *steps):
    def set_up(rig):
        first(rig)
        rig.await_state(state)
        for step in steps:
            step(rig)

    return set_up


def healthy(rig):
    rig.start()
    wait_for("the first verdict", lambda: rig.status()["verdict"] == "ok", interval=0.1)


def pause(rig):
    assert rig.ctl("pause", "a test").returncode == 0


def upgrade(rig):
    rig.upgrade()


def unload(rig):
    rig.host.remove("sys/module/nvidia*")
    rig.host.remove("proc/driver/nvidia")
    (rig.folder / "run/packages-changed").touch()


def fail_the_reload(rig):
    rig.on_operation = lambda: {"status": "failed", "detail": "It does not load"}


def hook(phases, body):
    return lambda rig: rig.hook("site", phases, body)


def slot_of_another(**data):
    return lambda rig: rig.plane.api("POST", SLOTS, {
        "metadata": {"name": "default-0", "labels": {"gpu-lockstep.io/slot": "true"}},
        "data": {"pool": "default", "node": "another", **data}})


def shut_window():
    return f"[Repair]\nTimeZone=UTC\nWindow={time.strftime('%a', time.gmtime(time.time() + 3 * 86400))} 2:00-3:00"


def hold_during_the_repair(rig):
    release = rig.hold_the_reload()
    mismatched()(rig)
    rig.await_state("reloading")
    rig.patch(labels={HOLD: "true"})
    release.set()
    rig.await_result("repaired")


def budget_with_no_room_for_now(rig):
    rig.add_pod("train-holder")
    rig.add_pod("train-pending")
    rig.add_budget("train", "train", 2, healthy=1, minAvailable=1)


def compute_wrongly(rig):
    rig.on_prove = lambda: {"status": "done", "proof": [{"uuid": "GPU-0", "result": "wrong-result", "detail": "1+1=3"}]}


def service(rig):
    rig.host.add_process(50, cgroup="/system.slice/model.service", holds="/dev/nvidia0")


def budget_with_no_room(rig):
    rig.add_pod("train-holder")
    rig.add_budget("train", "train", 1, minAvailable=1)


FAILED = mismatched(before=fail_the_reload)
FAILED_VALIDATION = mismatched("[Repair]\nValidateTimeout=1s", hook("validate", "exit 1"))


@dataclass
class Case:
    set_up: Callable
    state: str
    blockers: list[str]
    verdict: str = "mismatch"
    rollout: str = "waiting"
    says: str = ""
    never_says: str = "\0"
    slow: bool = True
    person: str = ""  # why one is needed


CASES = {
    "all is well": Case(healthy, "idle", [], "ok", "idle"),
    "a mistake in the policy of a healthy host": Case(
        then(healthy, "idle", lambda rig: rig.plane.set_policy(conf="[Repair]\nRebot=always")), "idle", [], "ok",
        "misconfigured", person="configuration", says="Rebot="),
    "a healthy host is paused": Case(then(healthy, "idle", pause), "idle", [], "ok", "idle"),
    "it only reports": Case(mismatched("[Repair]\nMode=report"), "idle", [], rollout="idle", says="Mode=report",
                            person="report-only"),
    "a pause": Case(then(healthy, "idle", pause, upgrade), "idle", ["paused"], rollout="idle", slow=False,
                    says="lockstepctl resume && lockstepctl repair --wait", never_says="sudo lockstepctl repair",
                    person="paused"),
    "a module that is missing": Case(
        then(healthy, "idle", lambda rig: (rig.host.remove("usr/lib/firmware"), rig.host.load("535.54.03"),
                                           rig.host.remove("usr/lib/modules/*/kernel/*"), rig.host.depmod(),
                                           rig.ctl("repair"))),
        "idle", ["driver-not-loadable"], rollout="idle", person="driver-not-loadable"),

    "a rejected driver": Case(then(healthy, "idle", lambda rig: rig.ctl("reject", NEW), upgrade), "idle",
                              ["driver-rejected"], rollout="idle", says=f"lockstepctl approve {NEW}",
                              person="driver-rejected"),
    "a module that somebody has removed": Case(then(healthy, "idle", unload), "idle", ["module-removed"], "broken",
                                               "idle", person="module-removed"),

    "a process": Case(mismatched(before=lambda rig: rig.host.add_process(50, holds="/dev/nvidia0")), "waiting",
                      ["process"]),
    "a service that never ends": Case(mismatched(before=service), "waiting", ["process"], person="process",
                                      says="StopUnits=model.service"),
    "a shut window": Case(mismatched(shut_window()), "waiting", ["window"], says="RepairWhenIdle=yes",
                          never_says="lockstepctl repair --wait"),
    "a blackout": Case(mismatched("[Repair]\nBlackout=2000-01-01..2999-01-01"), "waiting", ["window"],
                       says="Blackout= forbids", never_says="RepairWhenIdle"),
    "a may-start hook that refuses": Case(mismatched(before=hook("may-start", "exit 75")), "waiting", ["hook-waiting"]),
    "a hook for an unknown phase": Case(mismatched(before=hook("may-begin", "true")), "waiting", ["hook-refused"],
                                        says="The phases are may-start", never_says="chown", person="hook-refused"),
    "a mistake in the settings": Case(mismatched("[Repair]\nDrainTimeout=soon"), "waiting", ["configuration"],
                                      person="configuration"),
    "a hold": Case(mismatched(before=lambda rig: rig.patch(labels={HOLD: "true"})), "waiting", ["hold"],
                   person="hold"),
    "a bare pod": Case(mismatched(before=lambda rig: rig.add_pod("bare-holder", bare=True)), "waiting", ["bare-pod"],
                       person="bare-pod"),
    "a job": Case(mismatched(before=lambda rig: rig.add_pod("job-holder", owner="Job", restartPolicy="Never")),
                  "waiting", ["running-job"]),
    "a budget": Case(mismatched(before=budget_with_no_room_for_now), "waiting", ["disruption-budget"]),
    "a budget that can never allow it": Case(mismatched(before=budget_with_no_room), "waiting", ["disruption-budget"],
                                             person="disruption-budget", says="can never allow"),
    "a pause of the fleet": Case(mismatched(before=lambda rig: rig.plane.set_policy(paused="a test")), "waiting",
                                 ["fleet-paused"], rollout="paused", person="fleet-paused"),
    "no free slot": Case(mismatched(before=slot_of_another()), "waiting", ["no-slot"], rollout="running"),
    "a halted rollout": Case(mismatched(before=slot_of_another(deadline="1")), "waiting", ["fleet-halted"],
                             rollout="halted", says="fleet release another", never_says="fleet retry",
                             person="fleet-halted"),
    "an attempt that has backed out": Case(mismatched(before=hook("drain", "exit 1")), "waiting", ["back-off"]),

    "a drain hook that waits": Case(mismatched(before=hook("drain", "exit 75")), "draining", ["hook-waiting"]),
    "a pod that is ending": Case(mismatched(before=lambda rig: rig.add_pod("slow", containers=[container(**GPU)])),
                                 "draining", [], rollout="running", says="Waiting for pod"),
    "a validate hook that waits": Case(mismatched(before=hook("validate", "exit 75")), "validating", [], "ok",
                                       "running", says="exited 75"),
    "a hold during the repair": Case(hold_during_the_repair, "idle", ["hold"], "ok", "idle", person="hold"),

    "a failed reload": Case(FAILED, "failed", ["repair-failed"], rollout="halted", never_says="lockstepctl repair",
                            person="repair-failed"),
    "a failed validation": Case(FAILED_VALIDATION, "failed", ["repair-failed"], "ok", "halted", slow=False,
                                person="repair-failed"),
    "a failed proof": Case(mismatched(before=compute_wrongly), "failed", ["repair-failed"], "broken", "halted",
                           person="repair-failed", says="has failed its proof"),
    "a failure, and a pause": Case(then(FAILED, "failed", pause), "failed", ["repair-failed"], rollout="halted",
                                   says="lockstepctl resume && lockstepctl retry", person="repair-failed"),
    "a retry that is paused": Case(then(FAILED, "failed", pause, lambda rig: rig.ctl("retry")), "failed", ["paused"],
                                   rollout="halted", says="lockstepctl disarm && lockstepctl resume",
                                   person="paused"),
    "a cancel": Case(then(FAILED, "failed", lambda rig: rig.ctl("cancel", "--wait")), "idle",
                     ["paused"], rollout="idle", person="paused"),
}


def reach(make_rig, case):
    rig = make_rig()
    keep_folders_on_host(rig)
    case.set_up(rig)

    def is_there():
        status, metadata = rig.status(), rig.node()["metadata"]
        published = metadata.get("annotations", {}).get("gpu-lockstep.io/blockers", "")
        shown = status["state"], status["verdict"], codes(status["blockers"])
        on_node = metadata["labels"].get("gpu-lockstep.io/state"), published
        return shown == (case.state, case.verdict, case.blockers) and on_node == (case.state, ",".join(case.blockers))

    wait_for("the case to come about", is_there, interval=0.1)
    return rig


def assert_plan_agrees(views, case):
    if case.blockers == ["configuration"]:
        assert (views.plan_status, views.plan["error"].split(":")[1:]) == (
            2, views.status["blockers"][0]["message"].split(":")[1:])
        return

    # A plan goes on to name what would block the repair next.
    assert codes(views.plan["blockers"])[:len(case.blockers)] == case.blockers
    assert (views.plan["blocked"], views.plan_status) == ((True, 3) if case.blockers else (False, 0))


def assert_one_signal(views, case):
    signals = views.signals()
    assert signals == dict.fromkeys(signals, bool(case.person))
    assert ",".join(views.status["person_causes"]) == case.person and case.person in views.headline
    assert views.headline.startswith("New GPU jobs fail.") == (case.verdict != "ok")
    assert case.person or ("GPUDriverBlocked", "Warning") not in views.events


def assert_one_story(views, case):
    is_failing = case.verdict != "ok" or case.state == "failed"
    node, = views.fleet["nodes"]

    verdicts = {views.status["verdict"], views.check["verdict"], node["verdict"], *views.metric("verdict")}
    assert verdicts == {case.verdict}
    assert {views.status["state"], node["state"], *views.metric("state")} == {case.state}
    assert views.condition["status"] == str(not is_failing)
    assert views.fleet["rollout"] == case.rollout
    assert views.notice == views.login_notice and bool(views.notice) == (is_failing or bool(case.person))
    assert [f["advice"] for f in views.check["findings"]] == [f["advice"] for f in views.status["findings"]]

    assert codes(views.status["blockers"]) == node["blockers"] == views.metric("blocker") == case.blockers
    assert ("blocked_since_timestamp_seconds 0" not in views.metrics) == bool(case.blockers)
    assert [c["message"].split(":")[0] for c in views.doctor if c["name"] == "blocker"] == case.blockers
    assert ("error" in [check["status"] for check in views.doctor]) == is_failing
    assert (views.doctor[0]["status"] != "ok") == is_failing
    assert ("repair-failed" in views.check_text) == ("repair-failed" in case.blockers)
    for blocker in views.status["blockers"]:
        assert blocker["message"].split(": `lockstepctl")[0] in views.journal

    assert_plan_agrees(views, case)
    assert_one_signal(views, case)

    told = "\n".join(views.texts())
    assert case.says in told and case.never_says not in told
    for command in [*views.commands(), *COMMAND.findall(views.journal)]:
        assert not RUNS_TOGETHER.search(command)


def await_one_story(plane, rig, case):
    """The Node follows the daemon within a moment."""
    deadline = time.monotonic() + 15
    while True:
        try:
            assert_one_story(views := Views(plane, rig), case)
            return views
        except (AssertionError, StopIteration):
            if time.monotonic() > deadline:
                raise


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * case.slow)
                                  for name, case in CASES.items()])
def test_the_views_agree_and_their_advice_is_taken(plane, make_rig, name):
    case = CASES[name]
    rig = reach(make_rig, case)
    commands = await_one_story(plane, rig, case).commands()
    at_rest = case.state == "idle" and not case.blockers
    assert rig.ctl("wait", "--timeout", "60s" if case.person or at_rest else "0.2s").returncode == (
        3 if case.person else 0 if at_rest else 4)
    requests = [command for command in commands if not ONLY_READS.match(command)]
    first_name = rig.name
    assert commands or case.verdict == "ok"

    for command in filter(ONLY_READS.match, commands):
        run_advice(plane, rig, command)

    # A request changes the state, so each gets a node of its own.
    for number, command in enumerate(requests):
        if number > 0:
            make_rig.close_all()
            rig = reach(make_rig, case)
        run_advice(plane, rig, command.replace(first_name, rig.name))
