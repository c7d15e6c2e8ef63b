"""Repairs by the real daemon from start to end, as far as they concern the cluster."""
import json
import threading

import pytest

from lab.common import finished_files, wait_for
from lab.host import NEW, OLD
from lab.rig import container, GPU, PERSISTENCED

DEPLOY = "nvidia.com/gpu.deploy."
OPERANDS = {f"{DEPLOY}{name}": value for name, value in {
    "device-plugin": "true", "dcgm-exporter": "custom", "dcgm": "false", "mig-manager": "", "dra-driver": "true",
    "container-toolkit": "true", "driver": "pre-installed"}.items()}


def condition(rig):
    found = [c for c in rig.node()["status"]["conditions"] if c["type"] == "GPUDriverHealthy"]
    return found and (found[0]["status"], found[0]["reason"])


def operand_labels(rig):
    return {key: value for key, value in rig.node()["metadata"]["labels"].items() if key.startswith(DEPLOY)}


def label_writes(rig):
    writes = [json.loads(e.body).get("metadata", {}).get("labels", {}) for e in rig.proxy.seen if e.method == "PATCH"]
    names = [{key.removeprefix(DEPLOY): value for key, value in w.items() if key.startswith(DEPLOY)} for w in writes]
    return [write for i, write in enumerate(names) if write and write not in names[:i]]


def add_operands(rig):
    rig.patch(labels=OPERANDS)
    return {name: rig.add_daemon_set(f"{name}-{kind}", {f"{DEPLOY}{name}": "true"})
            for name, kind in (("device-plugin", "holder"), ("dra-driver", "holder"), ("container-toolkit", "idle"))}


def test_the_main_job(rig):
    proxy = rig.through_proxy()
    gpu, cpu = rig.add_pod("train-holder", containers=[container(**GPU)]), rig.add_pod("web")
    rig.patch(annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "false"})
    rig.start()
    wait_for("the condition", lambda: condition(rig) == ("True", "DriverHealthy"))

    release = rig.hold_the_reload()
    rig.upgrade()
    wait_for("the Node to show the reload", lambda: "Reloading" in rig.node()["metadata"]["annotations"].get(
        "gpu-lockstep.io/reason", ""))
    during = rig.node()["metadata"]
    assert during["labels"]["gpu-lockstep.io/state"] == "reloading"
    assert during["annotations"]["gpu-lockstep.io/cordon"] == rig.status()["repair"]
    assert during["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    assert condition(rig) == ("False", "LibraryModuleMismatch")
    release.set()

    rig.await_healthy()
    assert [pod["metadata"]["uid"] for pod in rig.pods().values()] == [cpu]
    assert rig.calls == [f"stop-unit {PERSISTENCED}", "run-operation", f"start-unit {PERSISTENCED}"]
    assert rig.node()["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "false"
    assert [json.loads(e.body)["deleteOptions"] for e in proxy.seen if e.path.endswith("/eviction")] == [
        {"preconditions": {"uid": gpu}}]
    wait_for("the condition", lambda: condition(rig) == ("True", "DriverHealthy"))
    wait_for("the last Event", lambda: "GPUDriverRepaired" in dict(rig.events()))
    assert {"GPUDriverMismatch", "GPUDriverDraining", "GPUDriverReloading"} <= set(dict(rig.events()))
    assert [reason for reason, _ in rig.events(rig.namespace)] == ["EvictedForGPUDriver"]
    assert f"module {OLD}, libraries {NEW}" in rig.log()


def test_many_pods_go_side_by_side(rig):
    for i in range(30):
        rig.add_pod(f"slow-{i}", containers=[container(**GPU)], wait=i == 29)
    rig.upgrade()
    rig.start()
    wait_for("all to be evicted", lambda: sum("deletionTimestamp" in p["metadata"] for p in rig.pods().values()) == 30)
    assert rig.status()["state"] == "draining"
    rig.plane.api("DELETE", f"{rig.pods_path}?gracePeriodSeconds=0")
    rig.await_healthy()


def test_nothing_is_evicted_until_the_budget_allows_it(rig):
    rig.add_pod("api-holder")
    rig.add_pod("other-holder")
    rig.add_budget("api", "api", 1, minAvailable=1)
    rig.upgrade()
    rig.start()

    status = rig.await_state("waiting", "--disable-eviction")
    assert [(b["code"], b["object"]) for b in status["blockers"]] == [("disruption-budget",
                                                                       f"{rig.namespace}/api-holder")]
    assert set(rig.pods()) == {"api-holder", "other-holder"}
    rig.assert_as_found()
    wait_for("the Event", lambda: "GPUDriverBlocked" in dict(rig.events()))

    rig.add_pod("api-2", nodeName="elsewhere")
    rig.await_healthy()
    assert set(rig.pods()) == {"api-2"}


def test_disable_eviction_bypasses_a_budget_once(rig):
    rig.add_pod("api-holder")
    rig.add_budget("api", "api", 1, minAvailable=1)
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "can never allow")

    done = rig.ctl("repair", "--wait", "--disable-eviction")
    assert done.returncode == 0 and "Result: repaired" in done.stdout and not rig.pods()

    rig.add_pod("api-holder")
    rig.upgrade()
    rig.await_state("waiting", "disruption budget")


def test_a_pod_that_the_mismatch_broke_does_not_block(rig):
    rig.upgrade()
    crasher = rig.add_pod("api-crasher", containers=[container(**GPU)])
    rig.add_pod("free-crasher", containers=[container(**GPU)])
    rig.add_budget("api", "api", 1, healthy=0, minAvailable=1)
    rig.start()
    rig.await_healthy()
    assert [pod["metadata"]["uid"] for pod in rig.pods().values()] == [crasher]


def test_a_job_is_waited_for_as_long_as_configured(rig):
    rig.add_pod("job-holder", owner="Job", restartPolicy="Never")
    rig.upgrade()
    rig.start("WaitForJobs=4s")
    rig.await_state("waiting", "runs to completion")
    rig.assert_as_found()
    rig.await_healthy()
    assert not rig.pods()


def test_a_drain_that_times_out_is_undone_and_tried_again(rig):
    uid = rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start("DrainTimeout=2s")
    assert f"pod {rig.namespace}/slow-holder" in rig.await_result("backed-out")["message"]
    rig.await_state("waiting", "It will be tried again")
    rig.assert_as_found()

    rig.host.remove(f"proc/{rig.pids.pop(uid)}")
    rig.plane.api("DELETE", f"{rig.pods_path}?gracePeriodSeconds=0")
    assert rig.ctl("repair", "--wait").returncode == 0
    rig.await_healthy()


@pytest.mark.slow
def test_operands_after_a_success(rig):
    proxy = rig.through_proxy()
    before = add_operands(rig)
    rig.add_pod("train-holder")
    rig.upgrade()
    rig.start()
    rig.await_healthy()

    assert operand_labels(rig) == OPERANDS
    assert label_writes(rig) == [
        {"dcgm-exporter": "custom_paused-for-driver-upgrade", "device-plugin": "paused-for-driver-upgrade"},
        {"dra-driver": "paused-for-driver-upgrade"}, {"dra-driver": "true"},
        {"dcgm-exporter": "custom", "device-plugin": "true"}]
    order = [e for e in proxy.seen if e.path.endswith("/eviction") or "paused-for" in e.body]
    assert "/eviction" in order[0].path
    rig.daemon_pod("device-plugin-holder", other_than=before["device-plugin"])
    assert rig.daemon_pod("container-toolkit-idle") == before["container-toolkit"]


def test_operands_after_a_refused_unload(rig):
    add_operands(rig)
    rig.on_operation = lambda: {"status": "refused", "detail": "nvidia is still in use"}
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "nvidia is still in use")
    rig.assert_as_found()
    assert operand_labels(rig) == OPERANDS


@pytest.mark.parametrize("way_out", ["retry", "cancel"])
@pytest.mark.slow
def test_operands_after_a_failure(rig, way_out):
    add_operands(rig)
    rig.on_operation = lambda: {"status": "failed", "detail": "Cannot load the driver"}
    rig.upgrade()
    rig.start()
    rig.await_state("failed", "Cannot load the driver")
    wait_for("the slot to show it", lambda: "Cannot load" in rig.plane.slots()[0]["data"].get("failure", ""))

    rig.reload()
    rig.restart()
    wait_for("the verdict", lambda: rig.status()["verdict"] == "ok")
    assert rig.status()["state"] == "failed" and rig.is_cordoned()
    assert operand_labels(rig)[f"{DEPLOY}device-plugin"] == "paused-for-driver-upgrade"
    assert rig.ctl("repair").returncode == 1

    rig.patch(annotations={"gpu-lockstep.io/request": way_out})
    rig.await_healthy()
    assert operand_labels(rig) == OPERANDS and rig.status()["paused"] == (way_out == "cancel")
    wait_for("the request to go", lambda: "gpu-lockstep.io/request" not in rig.node()["metadata"]["annotations"])


def test_operands_after_a_cancel_keep_what_a_person_changed(rig):
    rig.patch(labels=OPERANDS)
    rig.add_daemon_set("slow-plugin", {f"{DEPLOY}device-plugin": "true"})
    rig.upgrade()
    rig.start()
    rig.await_state("quiescing", "Waiting for the operand")
    rig.patch(labels={f"{DEPLOY}dcgm-exporter": "false"})

    assert rig.ctl("cancel", "--wait").returncode == 0
    rig.assert_as_found()
    assert operand_labels(rig) == {**OPERANDS, f"{DEPLOY}dcgm-exporter": "false"}
    assert "lockstepctl resume" in rig.await_state("idle", "paused")["reason"] and "run-operation" not in rig.calls


@pytest.mark.slow
def test_daemon_sets_without_the_operator(rig):
    monitor, logs = rig.add_daemon_set("monitor-holder"), rig.add_daemon_set("logs")
    rig.add_pod("train-holder")
    rig.through_proxy()
    rig.upgrade()
    plugin = rig.add_daemon_set("crasher", image="registry.test/nvidia/k8s-device-plugin")
    rig.start()
    rig.await_healthy()

    evicted = [name.split("-")[0] for name in rig.evictions()]
    assert evicted[:2] == ["train", "monitor"] and "logs" not in evicted
    rig.daemon_pod("crasher", other_than=plugin)
    wait_for("the monitor to be on the new driver", lambda: rig.daemon_pod("monitor-holder", monitor) in rig.pids)
    assert rig.daemon_pod("logs") == logs


def test_a_stuck_validator_is_recreated(rig):
    label = {f"{DEPLOY}operator-validator": "true"}
    rig.patch(labels=label)
    rig.upgrade()
    stuck = rig.add_daemon_set("validator-crasher", label)
    rig.start()
    rig.await_healthy()
    rig.daemon_pod("validator-crasher", other_than=stuck)


def test_gpus_that_do_not_come_back_fail_the_repair(rig):
    def reload_and_lose_them():
        rig.offer_gpus(0)
        return rig.reload()

    rig.add_daemon_set("nvidia-device-plugin")
    rig.on_operation = reload_and_lose_them
    rig.start("[Repair]\nValidateTimeout=3s")
    wait_for("the condition", lambda: condition(rig))
    rig.upgrade()
    assert "offers 0 of its 8 GPUs" in rig.await_state("failed", f"{rig.namespace}/nvidia-device-plugin-")["reason"]
    wait_for("the cordon", rig.is_cordoned)
    assert len(rig.plane.slots()) == 1


def test_an_administrators_cordon_outlasts_the_repair(rig):
    rig.set_cordon(True)
    rig.upgrade()
    rig.start()
    rig.await_result("repaired")
    assert rig.is_cordoned() and not rig.plane.slots()


def test_an_uncordon_ends_the_attempt_and_pauses_the_host(rig):
    rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start()
    rig.await_state("draining", "slow-holder")
    rig.set_cordon(False)
    rig.await_state("idle", "somebody uncordoned the node")
    rig.assert_as_found()


def test_a_held_node_stays_cordoned_and_lets_the_others_go_on(make_rig):
    held, other = make_rig(), make_rig()
    release = held.hold_the_reload()
    held.upgrade()
    held.start()
    held.await_state("reloading", "Reloading")
    held.patch(labels={"gpu-lockstep.io/hold": "true"})
    other.upgrade()
    other.start()
    release.set()

    other.await_healthy()
    held.restart()
    assert held.await_state("idle", "gpu-lockstep.io/hold")["last_repair"]["result"] == "repaired"
    assert held.is_cordoned() and json.loads(held.plane.fleet("--json").stdout)["rollout"] == "idle"

    held.patch(labels={"gpu-lockstep.io/hold": None})
    wait_for("the uncordon", lambda: not held.is_cordoned())
    held.await_healthy()


@pytest.mark.parametrize("fence", ["no", "yes"])
def test_cancel_ends_on_a_held_node(rig, fence):
    rig.add_pod("slow-holder", bare=fence == "yes")
    rig.upgrade()
    rig.start(f"Fence={fence}")
    rig.await_state("waiting" if fence == "yes" else "draining", "slow-holder")
    wait_for("the cordon", rig.is_cordoned)
    rig.patch(labels={"gpu-lockstep.io/hold": "true"})

    assert rig.ctl("cancel", "--wait").returncode == 0
    assert rig.is_cordoned() and not rig.plane.slots()
    rig.patch(labels={"gpu-lockstep.io/hold": None})
    wait_for("the uncordon", lambda: not rig.is_cordoned())
    rig.assert_as_found()


def test_report_mode_repairs_on_request(rig):
    rig.add_pod("bare-holder", bare=True)
    rig.upgrade()
    rig.start("[Repair]\nMode=report")
    rig.await_state("idle", "Mode=report")

    rig.patch(annotations={"gpu-lockstep.io/request": "repair --frob\x1b"})
    wait_for("the refusal", lambda: "no option --frob\\x1b" in dict(rig.events()).get("GPUDriverRequest", ""))
    rig.patch(annotations={"gpu-lockstep.io/request": "repair --evict-bare-pods"})
    rig.await_healthy()


@pytest.mark.parametrize("policy, says", [
    ({"paused": "audit"}, "paused in the whole cluster: audit"),
    ({"conf": "[Fleet]\nMaxUnavailable=some"}, "gpu-lockstep.conf:2: MaxUnavailable="),
    ({"conf": "[Kubernetes]\nKubeconfig=/x"}, "belongs in the host's own"),
])
def test_the_policy_can_stop_a_repair(rig, policy, says):
    rig.plane.set_policy(**policy)
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", says)
    rig.assert_as_found()
    rig.plane.set_policy(conf="", paused=None)
    rig.await_healthy()


def test_nodes_take_turns_and_a_failure_halts_them(make_rig):
    first, second = make_rig(), make_rig()
    release = threading.Event()
    first.on_operation = lambda: release.wait(60) and {"status": "failed", "detail": "No"}
    first.upgrade()
    first.start()
    first.await_state("reloading", "Reloading")

    second.upgrade()
    second.start()
    second.await_state("waiting", f"MaxUnavailable=1 is used up by {first.name}")
    release.set()
    second.await_state("waiting", f"halted, since the repair of {first.name} failed")
    second.plane.set_policy(conf="[Fleet]\nMaxUnavailable=2")
    second.closing.wait(1)
    second.assert_as_found()

    first.on_operation = first.reload
    assert first.ctl("retry", "--wait").returncode == 0
    second.await_healthy()


def test_a_lost_record_is_kept_and_the_nodes_marks_are_undone(rig):
    add_operands(rig)
    rig.on_operation = lambda: {"status": "failed", "detail": "No"}
    rig.upgrade()
    rig.start()
    rig.await_state("failed")
    wait_for("the slot to show it", lambda: "failure" in rig.plane.slots()[0]["data"])

    (rig.folder / "state/record.json").write_text('{"format": 1, "state": "relo')
    rig.restart()
    rig.await_state("failed", "The record could not be read")
    assert [path.read_text()[-4:] for path in finished_files(rig.folder, "state/record.json.*")] == ["relo"]

    assert rig.ctl("cancel", "--wait").returncode == 0
    assert not rig.is_cordoned() and not rig.plane.slots() and operand_labels(rig) == OPERANDS
