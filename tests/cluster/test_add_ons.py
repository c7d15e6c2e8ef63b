"""Clusters as people run them: NVIDIA's charts, budgets, operators, webhooks and autoscalers."""
import time

import pytest

from lab import add_ons
from lab.common import wait_for
from lab.rig import container, GPU
from lab.webhook import Webhook

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
REPLICA = "api-holder-crasher"


def actions(rig, *options):
    return {pod["name"]: pod["action"] for pod in rig.plan(*options)[1]["pods"]}


def blockers(status):
    return [(blocker["code"], blocker["object"].split("/")[-1]) for blocker in status["blockers"]]


def add_chart(rig, name, spec):
    rig.plane.run_workload("daemonset", rig.namespace, name, {**spec, "nodeSelector": {"lab": rig.name}})
    return rig.daemon_pod(name)


def start_healthy(rig, configuration=""):
    rig.through_proxy()
    rig.start(configuration)
    wait_for("the Node to be known", lambda: "gpu-lockstep.io/state" in rig.node()["metadata"]["labels"])
    wait_for("the first probe", lambda: rig.status()["verdict"] != "unknown")


def deploy_replicas(rigs, counts):
    """So many on each node, under maxUnavailable: 1."""
    first = rigs[0]
    for rig, count in zip(rigs, counts):
        rig.offer_gpus(count)
        rig.restarts_crashers = True
    first.deploy(REPLICA, sum(counts), containers=[container(**GPU)])
    for rig in rigs:
        rig.offer_gpus(8)
    first.add_budget("api", REPLICA, sum(counts), maxUnavailable=1)


def fewest_ready_until_healthy(rigs):
    counts = []

    def is_repaired():
        counts.append(len(rigs[0].ready_pods(REPLICA)))
        return not any(rig.is_mismatched() for rig in rigs)
    wait_for("every node to be repaired", is_repaired, timeout=240, interval=0.1)
    for rig in rigs:
        rig.await_healthy()
    return min(counts)


# Budgets

@pytest.mark.slow
def test_a_fleet_that_broke_all_at_once_heals_within_its_budget(make_rig):
    first = make_rig()
    rigs = [first, make_rig(first), make_rig(first)]
    deploy_replicas(rigs, [2, 1, 1])
    first.plane.set_policy(paused="until all are broken")
    for rig in rigs:
        start_healthy(rig)
        rig.upgrade()
        rig.await_state("waiting", "paused")
    first.plane.set_policy(paused=None)

    assert fewest_ready_until_healthy(rigs) == 3
    wait_for("all replicas", lambda: len(first.ready_pods(REPLICA)) == 4)


@pytest.mark.slow
def test_a_waiting_node_evicts_the_replica_that_cannot_start_on_it(make_rig):
    broken = make_rig()
    spare = make_rig(broken)
    deploy_replicas([broken, spare], [2, 0])
    broken.add_pod("job-holder", owner="Job", restartPolicy="Never")
    broken.patch(labels={"gpu-lockstep.io/hold": "true"})
    start_healthy(broken)
    broken.upgrade()
    broken.await_state("waiting", "hold")
    spare.set_cordon(True)
    gone, survivor = broken.ready_pods(REPLICA)
    broken.plane.api("DELETE", f"{broken.pods_path}/{gone}")
    wait_for("the replacement to crash", lambda: broken.crashing)
    spare.set_cordon(False)

    time.sleep(4)
    assert not broken.evictions()
    broken.patch(labels={"gpu-lockstep.io/hold": None})
    wait_for("a replacement that runs", lambda: len(broken.ready_pods(REPLICA)) == 2)
    assert survivor not in broken.evictions() and "job-holder" in broken.pods()
    assert "uses up the disruption budget api" in broken.log()
    broken.assert_as_found()


@pytest.mark.slow
def test_replicas_under_one_budget_go_one_at_a_time(make_rig):
    rig = make_rig()
    deploy_replicas([rig, make_rig(rig)], [3, 0])
    start_healthy(rig)
    rig.upgrade()
    assert fewest_ready_until_healthy([rig]) == 2
    assert len(set(rig.evictions())) == 3


@pytest.mark.slow
def test_a_replacement_with_nowhere_to_go_makes_the_attempt_back_out(rig):
    deploy_replicas([rig], [3])
    rig.add_pod("other-holder")
    start_healthy(rig, "DrainTimeout=3s")
    rig.upgrade()
    message = rig.await_result("backed-out")["message"]
    assert f"budget {rig.namespace}/api" in message and "no other node to run on" in message
    assert len(rig.ready_pods(REPLICA)) == 2 and "other-holder" in rig.pods()
    rig.assert_as_found()


# Scratch

def test_scratch_blocks_only_where_nobody_has_given_it_up(rig):
    def worker(**annotations):
        return {"volumes": add_ons.scratch("cache", "tmp"), "metadata": {"annotations": annotations}}
    rig.add_pod("unmarked-holder", **worker())
    rig.add_pod("safe-holder", **worker(**{SAFE_TO_EVICT: "true"}))
    rig.add_pod("bare-safe-holder", bare=True, **worker(**{SAFE_TO_EVICT: "True"}))
    rig.add_pod("listed-holder", **worker(**{f"{SAFE_TO_EVICT}-local-volumes": "tmp, cache"}))
    rig.add_pod("half-listed-holder", **worker(**{f"{SAFE_TO_EVICT}-local-volumes": "cache"}))
    rig.upgrade()

    assert actions(rig) == {"unmarked-holder": "block", "safe-holder": "evict", "bare-safe-holder": "evict",
                            "listed-holder": "evict", "half-listed-holder": "block"}
    assert "emptyDir tmp" in rig.plan()[1]["blockers"][0]["message"]


# Pods that tolerate the cordon

def test_a_pod_that_tolerates_the_cordon_is_evicted_once_and_last(rig):
    [operator] = rig.deploy("operator", **add_ons.network_operator())
    rig.add_pod("slow-web")
    rig.on_operation = lambda: {"status": "done"}
    start_healthy(rig)
    assert rig.ctl("repair", "--reboot").returncode == 0
    rig.await_state("draining", "slow-web to end")
    assert rig.evictions() == ["slow-web"]

    rig.plane.api("DELETE", f"{rig.pods_path}/slow-web?gracePeriodSeconds=0")
    rig.await_state("rebooting", "go down")
    wait_for("its replacement", lambda: rig.ready_pods("operator"))
    assert rig.evictions() == ["slow-web", operator] and operator not in rig.pods()
    assert list(actions(rig, "--reboot").values()) == ["evict"], "with no record, it is a pod like any other"


def test_a_gpu_pod_that_tolerates_the_cordon_keeps_its_protections(rig):
    [pod] = rig.deploy("server-holder-crasher", containers=[container(**GPU)], volumes=add_ons.scratch("model"),
                       tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
    start_healthy(rig)
    rig.upgrade()
    assert blockers(rig.await_state("waiting", "emptyDir")) == [("emptydir-data", pod)]

    assert rig.ctl("repair", "--wait", "--delete-emptydir-data").returncode == 0
    assert rig.evictions() == [pod]


# Owners

def test_the_owner_says_whether_a_pod_will_end(rig):
    owners = {"Job": "wait", "PyTorchJob": "wait", "Workflow": "wait", "TaskRun": "wait", "RayCluster": "block",
              "Unheard": "block"}
    for kind in owners:
        rig.add_pod(f"{kind.lower()}-holder", owner=kind, restartPolicy="Never")
    rig.add_pod("mpijob-holder", owner="MPIJob")
    rig.upgrade()
    assert actions(rig) == {"mpijob-holder": "wait", **{f"{kind.lower()}-holder": owners[kind] for kind in owners}}
    assert set(actions(rig, "--evict-jobs").values()) == {"evict"}

    rig.plane.set_policy(conf="[Kubernetes]\nWaitForJobs=1d")
    assert set(actions(rig).values()) == {"wait"}


def test_a_ray_worker_blocks_until_it_is_given_up(rig):
    rig.add_pod("ray-holder", **add_ons.ray_worker())
    rig.upgrade()
    rig.start()
    assert blockers(rig.await_state("waiting", "EvictPods=")) == [("endless-pod", "ray-holder")]
    rig.assert_as_found()

    rig.plane.set_policy(conf="[Kubernetes]\nEvictPods=ray.io/node-type=worker")
    rig.await_healthy()
    assert not rig.pods()


# Device plugins

def test_the_node_stays_cordoned_until_the_charts_plugin_offers_its_gpus(rig):
    plugin = add_chart(rig, "nvdp-nvidia-device-plugin-holder", add_ons.device_plugin())
    add_chart(rig, "nvdp-nvidia-device-plugin-gpu-feature-discovery-holder", add_ons.feature_discovery())
    start_healthy(rig)
    rig.starts = lambda pod: False
    rig.upgrade()
    rig.await_state("restoring", "is Pending")
    assert rig.is_cordoned() and rig.node()["status"]["allocatable"]["nvidia.com/gpu"] == "8"

    # The plugin runs and has not registered, and the kubelet takes a while to say so.
    rig.starts = lambda pod: "feature" not in pod["metadata"]["name"]
    rig.daemon_pod("nvdp-nvidia-device-plugin-holder", other_than=plugin)
    time.sleep(3)
    rig.offer_gpus(0)
    rig.await_state("restoring", "offers 0 of its 8 GPUs")
    assert rig.is_cordoned()

    rig.offer_gpus(8)
    rig.await_healthy()


@pytest.mark.slow
def test_a_dra_driver_that_stays_away_fails_the_repair(rig):
    rig.offer_gpus(0)
    add_chart(rig, "nvidia-dra-driver-gpu-kubelet-plugin-holder", add_ons.dra_driver())
    start_healthy(rig, "[Repair]\nValidateTimeout=3s")
    rig.starts = lambda pod: False
    rig.upgrade()
    rig.await_state("failed", "The DRA driver's pod")
    assert rig.is_cordoned()

    rig.starts = lambda pod: True
    rig.ctl("retry")
    rig.await_healthy()


def test_a_plugin_is_awaited_if_we_came_during_the_mismatch(rig):
    rig.upgrade()
    rig.offer_gpus(0)
    idle = add_chart(rig, "nvidia-device-plugin", add_ons.device_plugin())
    rig.start()
    rig.await_state("restoring", "offers no GPU")
    assert rig.is_cordoned() and rig.daemon_pod("nvidia-device-plugin") != idle
    rig.offer_gpus(8)
    rig.await_healthy()


def test_a_plugin_that_needs_the_uncordon_is_awaited_after_it(rig):
    chart = add_ons.device_plugin()
    rig.deploy("nvidia-device-plugin-holder", **{**chart, "volumes": chart["volumes"][:1]})
    start_healthy(rig, "[Repair]\nValidateTimeout=4s")
    rig.starts = lambda pod: False
    rig.upgrade()
    rig.await_state("restoring", "is Pending")
    assert not rig.is_cordoned() and rig.plane.slots()
    rig.await_state("failed", "is Pending")
    wait_for("the cordon", rig.is_cordoned)


# Pods that do not end

@pytest.mark.slow
def test_a_pod_that_is_stuck_terminating_holds_up_a_reload_only_with_a_process(rig):
    rig.add_pod("slow-idle", containers=[container(**GPU)])
    holder = rig.add_pod("slow-holder")
    rig.add_pod("other-holder")
    for name in ("slow-idle", "slow-holder"):
        rig.plane.api("DELETE", f"{rig.pods_path}/{name}?gracePeriodSeconds=1")
    rig.upgrade()
    wait_for("their grace to end", lambda: actions(rig)["slow-holder"] == "wait")
    rig.start()
    assert blockers(rig.await_state("waiting", "grace period")) == [("terminating-pod", "slow-holder")]
    assert "other-holder" in rig.pods()

    rig.host.remove(f"proc/{rig.pids.pop(holder)}")
    rig.await_healthy()
    assert set(rig.pods()) == {"slow-idle", "slow-holder"}


def test_a_pod_that_sticks_after_its_eviction_does_not_hold_up_the_drain(rig):
    rig.add_pod("slow-idle", containers=[container(**GPU)], terminationGracePeriodSeconds=1)
    rig.upgrade()
    rig.start()
    rig.await_healthy()
    assert "deletionTimestamp" in rig.pods()["slow-idle"]["metadata"]


# Webhooks

def test_a_webhooks_refusal_is_met_before_anything_is_evicted(rig):
    rig.add_pod("database-holder")
    rig.add_pod("other-holder")
    rig.upgrade()
    with Webhook(rig.plane, rig.namespace) as webhook:
        webhook.judge = lambda pod, dry_run: "It is the \x1bprimary." if pod == "database-holder" else None
        start_healthy(rig)
        status = rig.await_state("waiting", "It is the \\x1bprimary. The repair goes on")
        assert blockers(status) == blockers(rig.plan()[1]) == [("eviction-refused", "database-holder")]
        assert rig.plan("--disable-eviction")[0] == 0
        assert not rig.evictions()
        rig.assert_as_found()

        webhook.judge = lambda pod, dry_run: None
        rig.await_healthy()


def test_kubevirts_refusal_is_a_migration(rig):
    asked = []

    def migrate(pod, dry_run):
        asked.append(dry_run)
        return f'Eviction triggered evacuation of VMI "{rig.namespace}/vm"'
    rig.add_pod("virt-launcher-vm", **add_ons.virt_launcher())
    rig.add_budget("kubevirt-disruption-budget", "vm", 1, minAvailable=1)
    rig.on_operation = lambda: {"status": "done"}
    assert [code for code, _ in blockers(rig.plan("--reboot")[1])] == ["endless-pod"], "it would be shut down"

    with Webhook(rig.plane, rig.namespace) as webhook:
        webhook.code, webhook.judge = 429, migrate
        start_healthy(rig)
        assert rig.ctl("repair", "--reboot").returncode == 0
        rig.await_state("draining", "KubeVirt to migrate")
        rig.plane.api("PATCH", f"{rig.pods_path}/virt-launcher-vm/status", {"status": {"phase": "Succeeded"}})
        rig.await_state("rebooting", "go down")
    assert asked == [True, False]


# Autoscalers

@pytest.mark.parametrize("taint", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_node_that_an_autoscaler_removes_is_left_alone(rig, taint):
    rig.add_pod("train-holder")
    rig.plane.api("PATCH", rig.node_path, {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}})
    rig.upgrade()
    rig.start()
    assert blockers(rig.await_state("waiting", taint)) == [("node-removal", rig.name)]
    assert rig.pods()
    rig.assert_as_found()

    rig.plane.api("PATCH", rig.node_path, {"spec": {"taints": None}})
    rig.await_healthy()


def test_a_node_that_is_deleted_during_the_drain_gives_up_its_slot(rig):
    rig.patch(finalizers=["karpenter.sh/termination"])
    rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start()
    rig.await_state("draining", "slow-holder")
    rig.plane.api("DELETE", rig.node_path)
    rig.await_state("waiting", "deletionTimestamp")
    assert not rig.plane.slots() and "run-operation" not in rig.calls
    rig.patch(finalizers=None)
