"""A real kubelet on a real kernel. The tests share one boot, and each leaves the node whole."""
import json
import time

import pytest

from lab.common import wait_for
from lab.driver import approve, APT, install, loaded, NEW, OLD, other
from lab.node import container, GPU, GPU_JOB, IDLE, NAME, pod_spec, running_node, same_containers

PODS = "/api/v1/namespaces/default/pods"
WORKLOADS = "/apis/apps/v1/namespaces/default"


@pytest.fixture(scope="module")
def booted():
    with running_node(device_plugin=True) as node:
        node.deploy("web", pod_spec(container("web", IDLE)))
        node.deploy("train", pod_spec(container("train", GPU_JOB, resources=GPU)))
        node.web = node.ready_pod("web")
        yield node


@pytest.fixture
def node(booted):
    cursor = booted.guest.cursor()
    booted.log = lambda: booted.guest.journal(cursor)
    booted.enrol()
    yield booted
    print(booted.log())
    assert same_containers(booted.web, booted.ready_pod("web"))


def remove(node, *workloads):
    for workload in workloads:
        node.plane.api("DELETE", f"{WORKLOADS}/{workload}")
    wait_for("the pods to go", lambda: len(node.plane.items(PODS)) == 2, timeout=300)


def test_the_main_job(node):
    train = node.ready_pod("train")
    assert node.driver_seen_by(train) == OLD
    node.guest.run("unattended-upgrade", timeout=900)
    node.await_whole(NEW)

    assert node.driver_seen_by(node.ready_pod("train", other_than=train)) == NEW
    log = node.log()
    steps = [f"module {OLD}, libraries {NEW}", "Taking a slot", "Cordoning", "Evicting", "Stopping nvidia-persistenced",
             "Unloading", "Loading driver", "validating", "Starting nvidia-persistenced", "Uncordoning",
             "Freeing the slot", "Result: repaired"]
    assert sorted(steps, key=log.index) == steps


def admit_at_the_uncordon(node, target):
    """Bound to the node, so that the kubelet alone decides whether there is a GPU for it."""
    wait_for("the cordon", node.is_cordoned, timeout=300, interval=0.05)
    wait_for("the uncordon", lambda: not node.is_cordoned(), timeout=900, interval=0.05)
    node.plane.api("POST", PODS, {"metadata": {"name": "first", "labels": {"app": "first"}},
                                  "spec": pod_spec(container("main", GPU_JOB, resources=GPU), nodeName=NAME)})

    def settled():
        status = node.plane.api("GET", f"{PODS}/first")["status"]
        return status["phase"] != "Pending" and status
    status = wait_for("the kubelet to take the pod", settled, timeout=300)
    assert status["phase"] == "Running", status.get("message")
    assert node.driver_seen_by(node.ready_pod("first")) == target
    node.plane.api("DELETE", f"{PODS}/first")
    node.await_whole(target)
    remove(node)


@pytest.mark.slow
def test_a_gpu_pod_is_admitted_the_moment_after_a_reload(node):
    target = other(loaded(node.guest))
    node.ready_pod("train")
    install(node.guest, target)
    admit_at_the_uncordon(node, target)


@pytest.mark.slow
def test_the_node_is_left_alone_until_the_cluster_answers_and_is_enrolled(node):
    train, target = node.ready_pod("train"), other(loaded(node.guest))
    node.plane.api("DELETE", "/api/v1/namespaces/kube-system/configmaps/gpu-lockstep-enrolled")
    node.plane.stop_api_server()
    try:
        install(node.guest, target)
        node.guest.await_status("the outage", lambda s: "No answer from the API server" in (s["reason"] or ""))
        time.sleep(10)
        assert node.log().count("No answer from the API server") == 1
    finally:
        node.plane.start_api_server()

    node.guest.await_status("the missing manifest", lambda s: "not enrolled" in (s["reason"] or ""))
    assert same_containers(train, node.ready_pod("train")) and not node.get()["spec"].get("unschedulable")
    assert node.guest.succeeds("systemctl is-active nvidia-persistenced")
    node.enrol()
    node.await_whole(target)


def planned(node):
    return {pod["name"].split("-")[0]: f"{pod['action']}: {pod['reason']}" for pod in node.guest.ctl("plan")["pods"]}


@pytest.mark.slow
@pytest.mark.needs("sidecars")
def test_a_pod_whose_sidecar_has_the_gpu(node):
    target = other(loaded(node.guest))
    node.deploy("sidecar", pod_spec(container("main", IDLE), initContainers=[
        container("gpu", GPU_JOB, restartPolicy="Always", resources=GPU)]))
    before = node.ready_pod("sidecar")

    node.guest.run("lockstepctl pause")
    install(node.guest, target)
    assert planned(node)["sidecar"] == "evict: sidecar gpu asks for nvidia.com/gpu"

    node.guest.run("lockstepctl resume")
    node.await_whole(target)
    assert node.driver_seen_by(node.ready_pod("sidecar", other_than=before)) == target
    remove(node, "deployments/sidecar")


@pytest.mark.slow
def test_pods_that_only_evidence_gives_away(node):
    target = other(loaded(node.guest))
    library = [{"name": "nvml", "hostPath": {"path": "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1", "type": "File"}}]
    node.deploy("sneak", pod_spec(container("main", GPU_JOB)))
    node.deploy("notebook", pod_spec(container("main", IDLE, volumeMounts=[
        {"name": "nvml", "mountPath": "/lib/libnvidia-ml.so.1"}]), volumes=library))
    node.deploy("monitor", pod_spec(container("main", GPU_JOB)), "daemonset")
    before = {app: node.ready_pod(app) for app in ("train", "sneak", "notebook", "monitor")}

    node.guest.run("lockstepctl pause")
    install(node.guest, target)
    plan = planned(node)
    assert plan["web"].startswith("keep")
    for app, evidence in (("sneak", "nvidiactl open"), ("monitor", "nvidiactl open"), ("notebook", "mounted")):
        assert plan[app].startswith("evict") and plan[app].endswith(evidence)

    node.guest.run("lockstepctl resume")
    node.await_whole(target)
    after = {app: node.ready_pod(app, other_than=pod) for app, pod in before.items()}
    assert {node.driver_seen_by(after[app]) for app in ("sneak", "monitor")} == {target}
    users = node.guest.out("lockstepctl users")
    assert f"libnvidia-ml.so.{target}, in pod {after['notebook']['metadata']['uid']}" in users
    remove(node, "deployments/sneak", "deployments/notebook", "daemonsets/monitor")


@pytest.mark.slow
def test_a_static_pod_blocks_and_an_administrators_cordon_stays(node):
    train, target = node.ready_pod("train"), other(loaded(node.guest))
    node.guest.write("/etc/kubernetes/manifests/fixed.json", json.dumps({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "fixed", "labels": {"app": "fixed"}},
        "spec": pod_spec(container("main", GPU_JOB))}))
    node.ready_pod("fixed")
    install(node.guest, target)

    status = node.guest.await_status("the blocker", lambda s: s["blockers"])
    assert [(b["code"], b["object"]) for b in status["blockers"]] == [("static-pod", f"default/fixed-{NAME}")]
    time.sleep(5)
    assert same_containers(train, node.ready_pod("train")) and not node.get()["spec"].get("unschedulable")

    node.plane.kubectl("cordon", NAME)
    node.guest.run("rm /etc/kubernetes/manifests/fixed.json")
    node.guest.await_driver(target)
    wait_for("the condition", lambda: node.condition("GPUDriverHealthy") == "True")
    assert node.flaws(target) == ["the node is schedulable"]
    node.plane.kubectl("uncordon", NAME)


@pytest.mark.slow
def test_removing_our_package_undoes_the_repair(node):
    target = other(loaded(node.guest))
    node.deploy("stubborn", pod_spec(container("main", GPU_JOB), terminationGracePeriodSeconds=600))
    uid = node.ready_pod("stubborn")["metadata"]["uid"]
    [pid] = [user["pid"] for user in node.guest.ctl("users")["users"] if user["pod_uid"] == uid]
    install(node.guest, target)
    node.guest.await_status("the drain", lambda s: "stubborn" in (s["reason"] or ""))

    node.guest.run(f"{APT} remove gpu-lockstep", timeout=600)
    assert not node.get()["spec"].get("unschedulable") and not node.plane.slots()

    node.guest.run(f"kill -KILL {pid}")
    remove(node, "deployments/stubborn")
    node.guest.run(f"{APT} install /lab/gpu-lockstep.deb")
    node.await_whole(target)


@pytest.mark.slow
def test_switching_between_precompiled_and_dkms_modules(node):
    guest, first = node.guest, loaded(node.guest)
    second, train = other(first), node.ready_pod("train")
    approve(guest, second)

    def debs(version, *names):
        return " ".join(f"/lab/standin/{'dkms' if 'dkms' in name else 'deb'}/{version}/{name}.deb" for name in names)

    def switch(packages):
        guest.run(f"{APT} --allow-downgrades install {packages}", timeout=1200)

    # The same version, built by DKMS: nothing is evicted.
    switch(f"{debs(first, 'nvidia-dkms')} linux-modules-nvidia-")
    node.await_whole(first)
    assert "updates/dkms" in guest.out("modinfo -n nvidia") and same_containers(train, node.ready_pod("train"))

    # A new precompiled version, with the DKMS one left over: it is named, and still nothing is evicted.
    switch(debs(second, "libnvidia-compute", "linux-modules-nvidia"))
    status = guest.await_status("the leftover to be named", lambda s: s["remedy"] == "manual")
    assert "Remove the package nvidia-dkms" in json.dumps(status["findings"])
    assert same_containers(train, node.ready_pod("train"))
    guest.run(f"{APT} remove nvidia-dkms", timeout=600)
    node.await_whole(second)

    # A new version by DKMS, whose package builds nothing.
    train = node.ready_pod("train", other_than=train)
    guest.run("touch /etc/lab-build-later")
    switch(f"{debs(first, 'libnvidia-compute', 'nvidia-dkms')} linux-modules-nvidia-")
    guest.await_state("waiting", "Building the module")
    assert same_containers(train, node.ready_pod("train")) and not node.is_cordoned()
    guest.run("rm /etc/lab-build-later")
    node.await_whole(first)

    # And back, at the same version.
    train = node.ready_pod("train", other_than=train)
    switch(f"{debs(first, 'linux-modules-nvidia')} nvidia-dkms-")
    node.await_whole(first)
    assert "kernel/nvidia" in guest.out("modinfo -n nvidia") and same_containers(train, node.ready_pod("train"))


@pytest.mark.slow
def test_a_gpu_pod_is_admitted_the_moment_after_a_reboot(node):
    target, boot = other(loaded(node.guest)), node.guest.boot_id()
    node.ready_pod("train")
    node.guest.configure("Reboot=always")
    install(node.guest, target)
    admit_at_the_uncordon(node, target)
    assert node.guest.boot_id() != boot
    node.guest.configure("")
    node.web = node.ready_pod("web", other_than=node.web)
