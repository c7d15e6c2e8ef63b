"""Which pods have to go, by lockstepctl plan with the kubelet's own credential."""
import time

import pytest

from lab.rig import container, GPU

JOB = {"owner": "Job", "restartPolicy": "Never"}
LIFT_ALL = ["--evict-jobs", "--evict-bare-pods", "--delete-emptydir-data"]


def asking(resource):
    return [container(resources={"limits": {resource: "1"}})]


def marked(key, value):
    return {"containers": [container(**GPU)], "metadata": {"annotations": {key: value}}}


def with_scratch(medium):
    return {"containers": [container(**GPU)], "volumes": [{"name": "scratch", "emptyDir": {"medium": medium}}]}


def visible(value):
    return {"containers": [container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}])]}


# name: (pod, action, part of the reason, the action once every option of repair is given)
PODS = {
    "cpu": ({}, "keep", "does not use", "keep"),
    "gpu": ({"containers": [container(**GPU)]}, "evict", "container main asks for nvidia.com/gpu", "evict"),
    "init": ({"initContainers": [container("setup", **GPU)]}, "evict", "init container setup", "evict"),
    "sidecar": ({"initContainers": [container("gpu", restartPolicy="Always", **GPU)]}, "evict", "sidecar gpu", "evict"),
    "mig": ({"containers": asking("nvidia.com/mig-1g.10gb")}, "evict", "mig-1g.10gb", "evict"),
    "shared": ({"containers": asking("nvidia.com/gpu.shared")}, "evict", "gpu.shared", "evict"),
    "network-card": ({"containers": asking("nvidia.com/hostdev")}, "keep", "does not use", "keep"),
    "variable": (visible("all"), "evict", "NVIDIA_VISIBLE_DEVICES", "evict"),
    "void": (visible("void"), "keep", "does not use", "keep"),
    "holder": ({}, "evict", "has /dev/nvidia0 open", "evict"),
    "job-holder": (JOB, "wait", "runs to completion", "evict"),
    "job-pending": ({**JOB, "containers": [container(**GPU)]}, "keep", "cannot start", "evict"),
    "job-on-cpu": (JOB, "keep", "does not use", "keep"),
    "marked": (marked("gpu-lockstep.io/do-not-evict", "true"), "wait", "do-not-evict", "evict"),
    "autoscaler": (marked("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), "wait", "safe-to-evict", "evict"),
    "karpenter": (marked("karpenter.sh/do-not-disrupt", "true"), "wait", "do-not-disrupt", "evict"),
    "capitals": (marked("gpu-lockstep.io/do-not-evict", "True"), "wait", "do-not-evict", "evict"),
    "unmarked": (marked("gpu-lockstep.io/do-not-evict", "False"), "evict", "asks for", "evict"),
    "unsafe": (marked("cluster-autoscaler.kubernetes.io/safe-to-evict", "False"), "wait", "safe-to-evict", "evict"),
    "selected-holder": ({}, "wait", "WaitForPods=", "evict"),
    "bare-holder": ({"bare": True}, "block", "no controller", "evict"),
    "bare-crasher": ({"bare": True, "containers": [container(**GPU)]}, "keep", "cannot start", "evict"),
    "crasher": ({"containers": [container(**GPU)]}, "evict", "asks for", "evict"),
    "scratch": (with_scratch(""), "block", "emptyDir scratch", "evict"),
    "shm": (with_scratch("Memory"), "evict", "asks for", "evict"),
    "static-holder": ({"bare": True, "metadata": {"annotations": {
        "kubernetes.io/config.mirror": "f" * 32, "kubernetes.io/config.hash": "f" * 32}}}, "block", "static", "block"),
}


def actions(plan):
    return {pod["name"]: pod["action"] for pod in plan["pods"]}


def codes(plan):
    return {blocker["code"] for blocker in plan["blockers"]}


def test_every_kind_of_pod(rig):
    rig.upgrade()
    rig.plane.set_policy(conf="[Kubernetes]\nWaitForPods=app in (selected)")
    for name, (pod, *_) in PODS.items():
        rig.add_pod(name, **pod)

    status, plan = rig.plan()
    assert status == 3
    assert actions(plan) == {name: row[1] for name, row in PODS.items()}
    assert [pod for pod in plan["pods"] if PODS[pod["name"]][2] not in pod["reason"]] == []
    assert codes(plan) == {"running-job", "marked-pod", "bare-pod", "emptydir-data", "static-pod"}
    assert actions(rig.plan(*LIFT_ALL)[1]) == {name: row[3] for name, row in PODS.items()}
    assert actions(rig.plan("--remedy", "reboot")[1])["cpu"] == "evict"


RUNNING, INITIALISING = {"running": {}}, {"waiting": {"reason": "PodInitializing"}}
CRASHING, DONE = {"waiting": {"reason": "CrashLoopBackOff"}}, {"terminated": {"exitCode": 0}}
MARK = {"metadata": {"annotations": {"gpu-lockstep.io/do-not-evict": "true"}}}

# name: (pod, phase, the state of its other container, that of the GPU's, the action for a reload and for a reboot)
UNFINISHED = {
    "marked-in-init": (MARK, "Pending", RUNNING, INITIALISING, "wait", "wait"),
    "marked-after-init": (MARK, "Pending", DONE, INITIALISING, "wait", "wait"),
    "marked-unstarted": (MARK, "Pending", INITIALISING, INITIALISING, "keep", "keep"),
    "marked-crashing": (MARK, "Running", DONE, CRASHING, "keep", "keep"),
    "marked-half-crashing": (MARK, "Running", RUNNING, CRASHING, "keep", "wait"),
    "job-in-init": (JOB, "Pending", RUNNING, INITIALISING, "wait", "wait"),
    "bare-in-init": ({"bare": True}, "Pending", RUNNING, INITIALISING, "block", "block"),
    "bare-unstarted": ({"bare": True}, "Pending", INITIALISING, INITIALISING, "keep", "block"),
    "bare-marked-crashing": ({"bare": True, **MARK}, "Running", DONE, CRASHING, "keep", "block"),
}


def test_a_pod_that_is_not_running_yet_keeps_its_protection(rig):
    def status(name, state):
        return {**container(name), "imageID": "", "restartCount": 0, "ready": False, "state": state}

    rig.upgrade()
    for name, (pod, phase, other, gpu, *_) in UNFINISHED.items():
        if phase == "Pending":
            spec = {"initContainers": [container("other")], "containers": [container(**GPU)]}
            statuses = {"initContainerStatuses": [status("other", other)], "containerStatuses": [status("main", gpu)]}
        else:
            spec = {"containers": [container("other"), container(**GPU)]}
            statuses = {"containerStatuses": [status("other", other), status("main", gpu)]}
        rig.add_pod(f"{name}-pending", **pod, **spec)
        rig.plane.api("PATCH", f"{rig.pods_path}/{name}-pending/status", {"status": {"phase": phase, **statuses}})

    assert actions(rig.plan()[1]) == {f"{name}-pending": row[4] for name, row in UNFINISHED.items()}
    assert actions(rig.plan("--reboot")[1]) == {f"{name}-pending": row[5] for name, row in UNFINISHED.items()}


def test_a_pending_job_on_a_healthy_node_is_waited_for(rig):
    rig.add_pod("job-pending", **JOB, containers=[container(**GPU)])
    assert actions(rig.plan("--reboot")[1]) == {"job-pending": "wait"}


def test_karpenters_mark_may_be_a_duration(rig):
    pods = {"young": ("4h", 3, "wait"), "old": ("4h", 5, "evict"), "compound": ("1h30m", 1, "wait"),
            "no-start-time": ("1s", None, "wait"), "nonsense": ("until Friday", 5, "wait"), "no": ("false", 0, "evict")}
    rig.upgrade()
    for name, (value, hours, _) in pods.items():
        rig.add_pod(name, **marked("karpenter.sh/do-not-disrupt", value))
        if hours is not None:
            started = time.strftime("%FT%TZ", time.gmtime(time.time() - hours * 3600))
            rig.plane.api("PATCH", f"{rig.pods_path}/{name}/status", {"status": {"startTime": started}})
    assert actions(rig.plan()[1]) == {name: row[2] for name, row in pods.items()}


def test_a_finished_pod_needs_no_eviction(rig):
    rig.upgrade()
    rig.add_pod("done", restartPolicy="Never", containers=[container(**GPU)])
    rig.plane.api("PATCH", f"{rig.pods_path}/done/status", {"status": {"phase": "Succeeded"}})
    status, plan = rig.plan()
    assert (status, actions(plan)) == (0, {"done": "keep"})


def test_resource_claims(rig):
    rig.upgrade()
    path = f"/apis/resource.k8s.io/v1/namespaces/{rig.namespace}/resourceclaims"
    for name, driver in (("gpu", "gpu.nvidia.com"), ("nic", "nic.example.com")):
        rig.plane.api("POST", path, {"metadata": {"name": name}, "spec": {"devices": {"requests": [
            {"name": "one", "exactly": {"deviceClassName": "own-class"}}]}}})
        rig.plane.api("PATCH", f"{path}/{name}/status", {"status": {"allocation": {"devices": {"results": [
            {"request": "one", "driver": driver, "pool": "p", "device": "d"}]}}}})
    for name in ("gpu", "nic", "missing"):
        rig.add_pod(name, resourceClaims=[{"name": "c", "resourceClaimName": name}])
    rig.add_pod("templated", resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}])
    rig.plane.api("PATCH", f"{rig.pods_path}/templated/status",
                  {"status": {"resourceClaimStatuses": [{"name": "c", "resourceClaimName": "gpu"}]}})

    assert actions(rig.plan()[1]) == {"gpu": "evict", "nic": "keep", "missing": "keep", "templated": "evict"}


@pytest.mark.parametrize("here, elsewhere, minimum, action, says", [
    (1, 1, 1, "evict", None),
    (1, 0, 1, "block", "can never allow"),
    (2, 1, 2, "evict", None),
    (2, 1, 3, "block", "can never allow 1 of its 3"),
])
def test_budgets_are_counted(rig, here, elsewhere, minimum, action, says):
    rig.upgrade()
    for i in range(here):
        rig.add_pod(f"api-holder-{i}")
    for i in range(elsewhere):
        rig.add_pod(f"api-{i}", nodeName="elsewhere")
    rig.add_budget("api", "api", here + elsewhere, minAvailable=minimum)

    plan = rig.plan()[1]
    assert set(actions(plan).values()) == {action}
    for blocker in plan["blockers"]:
        assert says in blocker["message"] and "repair --disable-eviction" in blocker["advice"]
    assert len(plan["blockers"]) == (here if says else 0)
    assert rig.plan("--disable-eviction")[0] == 0


def test_two_budgets_on_one_pod(rig):
    rig.upgrade()
    rig.add_pod("api-holder")
    for name in ("one", "two"):
        rig.add_budget(name, "api", 1, minAvailable=0)
    [blocker] = rig.plan()[1]["blockers"]
    assert blocker["object"] == f"{rig.namespace}/api-holder" and "(one, two)" in blocker["message"]


@pytest.mark.parametrize("code, metadata", [
    ("hold", {"labels": {"gpu-lockstep.io/hold": "true"}}),
    ("hold", {"labels": {"gpu-lockstep.io/hold": "True"}}),
    ("hold", {"labels": {"gpu-lockstep.io/hold": ""}}),
    ("operator-skip", {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}),
    ("mig-manager-busy", {"labels": {"nvidia.com/mig.config.state": "pending"}}),
    ("kured", {"annotations": {"weave.works/kured-reboot-in-progress": "now"}}),
])
def test_marks_on_the_node(rig, code, metadata):
    rig.upgrade()
    assert rig.plan()[0] == 0
    rig.patch(**metadata)
    assert codes(rig.plan()[1]) == {code}


def test_pods_are_listed_without_the_manifest(rig):
    rig.upgrade()
    rig.add_pod("holder")
    rig.plane.unenrol()
    try:
        status, plan = rig.plan()
    finally:
        rig.plane.enrol()
    assert (status, codes(plan), actions(plan)) == (3, {"not-enrolled"}, {"holder": "evict"})
