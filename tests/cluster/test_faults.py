"""An API server that is away, overloaded or talking nonsense."""
import json
import os
import signal
import time

import pytest

from lab.common import run, wait_for
from lab.host import lockstepctl
from lab.proxy import raw_reply

DEPLOY = "nvidia.com/gpu.deploy.device-plugin"
EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}) + "\n"
STEPS = {
    "claim": lambda e: e.method == "POST" and e.path.endswith("/configmaps"),
    "cordon": lambda e: '"unschedulable":true' in e.body,
    "evict": lambda e: e.path.endswith("/eviction"),
    "pause": lambda e: f'"{DEPLOY}":"paused' in e.body,
    "pin": lambda e: '"deadline"' in e.body,
    "unpause": lambda e: f'"{DEPLOY}":"true"' in e.body,
    "uncordon": lambda e: '"unschedulable":null' in e.body,
    "free": lambda e: e.method == "DELETE",
}


def is_pod_list(exchange):
    return exchange.path.startswith("/api/v1/pods") and "watch=" not in exchange.path


def spoil_once(rig, chosen, spoil):
    """Returns the list that the spoilt exchange is put in."""
    hits = []

    def meddle(exchange):
        if not hits and chosen(exchange):
            hits.append(exchange)
            spoil(exchange)

    rig.through_proxy().meddle = meddle
    return hits


def answering(answer):
    def spoil(exchange):
        exchange.forward, exchange.answer = False, answer
    return spoil


def repair(rig):
    rig.patch(labels={DEPLOY: "true"})
    rig.add_pod("train-holder")
    rig.add_pod("web")
    rig.upgrade()
    rig.start()


@pytest.mark.parametrize("lost", ["request", "reply"])
@pytest.mark.parametrize("step", STEPS)
def test_the_server_goes_away(rig, step, lost):
    def spoil(exchange):
        exchange.forward, exchange.answer = lost == "reply", b""
        rig.proxy.go_away(0.7)

    hits = spoil_once(rig, STEPS[step], spoil)
    repair(rig)
    rig.await_healthy()
    assert hits and set(rig.pods()) == {"web"} and rig.calls.count("run-operation") == 1


@pytest.mark.parametrize("step", STEPS)
def test_the_daemon_is_killed(rig, step):
    hits = spoil_once(rig, STEPS[step], lambda exchange: rig.daemon.kill())
    rig.patch(labels={DEPLOY: "true"})
    rig.add_pod("train-holder")
    rig.start()
    rig.upgrade()

    wait_for("the kill", lambda: hits)
    rig.closing.wait(0.3)
    rig.restart()
    rig.await_healthy()


def test_an_operation_that_loses_its_worker_is_adopted(rig):
    def lose_the_worker():
        rig.on_operation = rig.reload
        os.kill(int(run("pgrep", "--parent", rig.daemon.pid).stdout), signal.SIGKILL)
        return {}

    rig.on_operation = lose_the_worker
    repair(rig)
    rig.await_healthy()
    assert rig.calls.count("run-operation") == 2


@pytest.mark.slow
def test_no_manifest(rig):
    rig.plane.unenrol()
    try:
        repair(rig)
        assert rig.await_state("waiting", "lockstepctl manifest")["blockers"][0]["code"] == "not-enrolled"
        rig.closing.wait(3)
        assert rig.log().count("not enrolled") == 1 and "train-holder" in rig.pods() and not rig.is_cordoned()
    finally:
        rig.plane.enrol()
    rig.await_healthy()


@pytest.mark.slow
def test_the_real_server_restarts(rig):
    rig.add_pod("train-holder")
    rig.start()
    wait_for("the node's label", lambda: "gpu-lockstep.io/state" in rig.node()["metadata"]["labels"])

    rig.plane.stop_api_server()
    try:
        rig.upgrade()
        rig.await_state("waiting", "Connection refused")
        rig.closing.wait(3)
        assert rig.log().count("Connection refused") == 1 and not rig.calls
    finally:
        rig.plane.start_api_server()
    rig.await_healthy()


def test_a_cordon_that_arrives_late_cannot_land(rig):
    """The cordon is lost on its way, the attempt is cancelled, and only then does the request reach the server."""
    def meddle(exchange):
        if STEPS["cordon"](exchange):
            exchange.forward, exchange.answer = False, b""

    rig.through_proxy().meddle = meddle
    repair(rig)
    rig.await_state("draining", "Cordoning the node keeps failing")
    assert rig.ctl("cancel", "--wait").returncode == 0

    for late in filter(STEPS["cordon"], rig.proxy.seen):
        assert rig.plane.request("PATCH", rig.node_path, json.loads(late.body))[0] == 409
    rig.assert_as_found()


def test_a_node_that_registers_anew_is_not_ours(rig):
    rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start()
    rig.await_state("draining", "slow-holder")
    rig.plane.api("DELETE", rig.node_path)
    rig.register()
    rig.await_result("backed-out")
    rig.assert_as_found()


def test_flow_control_is_obeyed(rig):
    times = []

    def meddle(exchange):
        if STEPS["evict"](exchange):
            times.append(time.monotonic())
            if len(times) == 1:
                answering(raw_reply(429, "Too many requests, please try again later.", "Retry-After: 2\r\n"))(exchange)

    rig.through_proxy().meddle = meddle
    repair(rig)
    rig.await_healthy()
    assert len(times) == 2 and times[1] - times[0] >= 2


def test_other_pods_stay_while_a_budget_refuses(rig):
    def meddle(exchange):
        if exchange.path.endswith("/api-holder/eviction"):
            answering(raw_reply(429, '{"message": "It would violate the budget."}'))(exchange)

    rig.add_pod("api-holder")
    rig.add_budget("api", "api", 1, minAvailable=0)
    rig.through_proxy().meddle = meddle
    repair(rig)
    rig.await_state("draining", "It would violate the budget")
    rig.closing.wait(1)
    assert set(rig.pods()) == {"api-holder", "train-holder", "web"}

    rig.proxy.meddle = lambda exchange: None
    rig.await_healthy()


def test_an_expired_watch_leads_to_a_new_list(rig):
    hits = spoil_once(rig, lambda e: "/nodes?" in e.path and "watch=" in e.path and rig.is_cordoned(),
                      answering(raw_reply(200, EXPIRED)))
    repair(rig)
    rig.await_healthy()
    [expired] = hits
    later = rig.proxy.seen[next(i for i, e in enumerate(rig.proxy.seen) if e is expired) + 1:]
    assert "watch=" not in next(e.path for e in later if "/nodes?" in e.path)


@pytest.mark.slow
def test_a_silent_connection_is_given_up(rig):
    hits = spoil_once(rig, is_pod_list, lambda exchange: rig.closing.wait(120))
    repair(rig)
    rig.await_healthy()
    assert hits and "Timeout was reached" in rig.log()


def test_lists_come_in_pages(rig):
    def meddle(exchange):
        exchange.path = exchange.path.replace("limit=250", "limit=2")

    rig.through_proxy().meddle = meddle
    for i in range(5):
        rig.add_pod(f"web-{i}")
    assert len(rig.plan()[1]["pods"]) == 5
    assert len([e for e in rig.proxy.seen if is_pod_list(e)]) == 3


EMPTY = '{"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": []}'
NONSENSE = {
    "cut off": (raw_reply(200, EMPTY, length=500), "No answer"),
    "not JSON": (raw_reply(200, "<html>Sign in</html>"), "not JSON"),
    "more after the JSON": (raw_reply(200, EMPTY + "]"), "not JSON"),
    "not a list": (raw_reply(200, "{}"), "not a list"),
    "oversized": (raw_reply(200, EMPTY + " " * (65 << 20)), "larger than 64 MiB"),
    "server error": (raw_reply(503, "etcd is \x1b[2J away"), "answered 503: etcd is \x1b[2J away"),
}


@pytest.mark.parametrize("kind", NONSENSE)
def test_nonsense_counts_as_unknown(rig, kind):
    answer, says = NONSENSE[kind]
    spoil_once(rig, is_pod_list, answering(answer))
    rig.upgrade()
    status, plan = rig.plan()
    assert (status, plan["blocked"]) == (4, True) and says in plan["blockers"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("answer, says", [
    pytest.param(raw_reply(403, '{"message": "watch is forbidden"}'), "answered 403: watch is forbidden", id="403"),
    pytest.param(raw_reply(200, EXPIRED), "too old", id="an ERROR event"),
    pytest.param(raw_reply(200, ""), "ends it at once", id="an empty stream"),
])
def test_watches_that_keep_failing_are_named_and_the_repair_ends(rig, answer, says):
    def meddle(exchange):
        if "watch=" in exchange.path:
            answering(answer)(exchange)

    rig.through_proxy().meddle = meddle
    repair(rig)
    rig.await_healthy()
    [warning] = [w for w in rig.status()["warnings"] if "the slots" in w["message"]]
    assert warning["code"] == "watch-failing" and says in warning["message"]
    assert rig.log().count("Cannot watch the slots") == 1

    rig.proxy.meddle = lambda exchange: None
    wait_for("the warnings to go", lambda: not rig.status()["warnings"])


def endless_pages(token):
    def spoil(exchange):
        answering(raw_reply(200, EMPTY.replace('"1"', f'"1", "continue": "{token()}"')))(exchange)
    return spoil


@pytest.mark.slow
@pytest.mark.parametrize("spoil, says", [
    pytest.param(endless_pages(lambda: "same"), "its continue token repeats", id="one token"),
    pytest.param(endless_pages(time.monotonic_ns), "more than 1000 pages", id="new tokens"),
    pytest.param(answering(raw_reply(410, '{"message": "too old"}')), "answered 410: too old", id="always expired"),
])
def test_a_list_that_never_ends_is_an_error(rig, spoil, says):
    rig.through_proxy().meddle = lambda exchange: is_pod_list(exchange) and spoil(exchange)
    repair(rig)
    assert rig.await_state("waiting", says)["blockers"][0]["code"] == "cluster-unreadable"
    assert says in rig.plan()[1]["blockers"][0]["message"]
    rig.assert_as_found()


def test_fleet_gives_up_on_a_list_that_never_ends(rig):
    rig.through_proxy().meddle = lambda exchange: "limit=" in exchange.path and endless_pages(lambda: "same")(exchange)
    done = lockstepctl("fleet", "--kubeconfig", rig.kubeconfig, timeout=30)
    assert done.returncode == 1 and "a list that does not end" in done.stderr


def test_a_pool_that_cannot_be_counted_is_named(make_rig):
    def meddle(exchange):
        if "includeObject=None" in exchange.path:
            endless_pages(lambda: "same")(exchange)

    first, second = make_rig(), make_rig()
    first.plane.set_policy(conf="[Fleet]\nMaxUnavailable=100%")
    release = first.hold_the_reload()
    repair(first)
    first.await_state("reloading")

    second.through_proxy().meddle = meddle
    repair(second)
    assert "a list that does not end" in second.await_state("waiting", "Cannot count the nodes")["reason"]
    release.set()
