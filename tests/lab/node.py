"""A guest that is a Kubernetes node: the real kubelet and containerd, with no registry and no pod network."""
import json
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from . import add_ons, driver, programs
from .common import progress, wait_for
from .control_plane import ControlPlane
from .guest import API_ADDRESS, Guest
from .image import Image

NAME = "gpu-node-1"  # Not the host's name, as on most clouds.
IMAGE = "lab.test/busybox:1"
GPU = {"limits": {"nvidia.com/gpu": "1"}}
IDLE = ["/bin/busybox", "sleep", "999999"]
GPU_JOB = ["/bin/busybox", "chroot", "/host", "/usr/bin/gpu-job"]

DEVICE_PLUGIN = ["/bin/busybox", "chroot", "/host", "/usr/bin/python3", "/lab/device_plugin.py"]

CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd",
    "staticPodPath": "/etc/kubernetes/manifests", "enableServer": False, "healthzPort": 0, "fileCheckFrequency": "5s",
    "makeIPTablesUtilChains": False, "resolvConf": "", "localStorageCapacityIsolation": False,
}

IMPORT_IMAGE = f"""
cd $(mktemp -d); mkdir -p layer/bin; cp /bin/busybox layer/bin; tar -C layer -cf layer.tar .
printf '{{"architecture":"amd64","os":"linux","config":{{"Cmd":{json.dumps(IDLE)}}},
  "rootfs":{{"type":"layers","diff_ids":["sha256:%s"]}}}}' $(sha256sum layer.tar | cut -c-64) >config.json
echo '[{{"Config":"config.json","RepoTags":["{IMAGE}"],"Layers":["layer.tar"]}}]' >manifest.json
tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
"""


def container(name: str, command: list[str], **more: Any) -> dict[str, Any]:
    """In the host's files, it gets the host's driver as the NVIDIA runtime would give it."""
    on_host = {"securityContext": {"privileged": True}, "volumeMounts": [{"name": "host", "mountPath": "/host"}]}
    return {"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": command,
            **(on_host if "/host" in command else {}), **more}


def pod_spec(*containers: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"containers": list(containers), "hostNetwork": True, "terminationGracePeriodSeconds": 1,
            "dnsPolicy": "Default", "enableServiceLinks": False,
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}], **more}


class Node:
    def __init__(self, plane: ControlPlane, guest: Guest) -> None:
        self.plane, self.guest = plane, guest

    def save(self, name: str) -> None:
        # The guest stops first, so that it has seen nothing that etcd will not remember.
        self.guest.save(name)
        self.plane.save(name)

    def restore(self, name: str) -> None:
        self.plane.restore(name)
        self.guest.restore(name)

    def power_off(self) -> None:
        self.guest.power_off()
        self.plane.power_off()

    def join(self) -> None:
        progress("starting containerd and the kubelet")
        guest, plane = self.guest, self.plane
        guest.write("/etc/containerd/config.toml", CONTAINERD)
        # The image's program ignores SIGTERM, so each pod would hold up a shutdown for 90 s.
        guest.write("/etc/systemd/system/cri-containerd-.scope.d/lab.conf", "[Scope]\nTimeoutStopSec=1\n")
        guest.write("/etc/cni/net.d/10-loopback.conf", '{"cniVersion": "0.3.1", "name": "lo", "type": "loopback"}')
        guest.write("/var/lib/kubelet/config.yaml", json.dumps(KUBELET))
        guest.write("/etc/kubernetes/ca.crt", plane.ca.read_text())
        guest.write("/etc/kubernetes/kubelet.pem", plane.node_certificate(NAME).read_text())
        guest.write("/etc/kubernetes/kubelet.conf", plane.kubeconfig(Path("/etc/kubernetes/kubelet.pem"), {
            "server": f"https://{API_ADDRESS}:6443", "certificate-authority": "/etc/kubernetes/ca.crt"}))
        guest.write("/etc/systemd/system/kubelet.service",
                    "[Unit]\nAfter=containerd.service\nRequiresMountsFor=/lab\n[Service]\nRestart=always\n"
                    f"ExecStart=/lab/kubelet --config=/var/lib/kubelet/config.yaml --hostname-override={NAME} "
                    "--container-runtime-endpoint=unix:///run/containerd/containerd.sock "
                    "--kubeconfig=/etc/kubernetes/kubelet.conf\n[Install]\nWantedBy=multi-user.target\n")
        guest.run(f"mkdir /etc/kubernetes/manifests; systemctl enable --now containerd\n{IMPORT_IMAGE}\n"
                  "systemctl enable --now kubelet", timeout=300)

        wait_for("the node to be Ready", lambda: plane.items("/api/v1/nodes") and self.condition("Ready") == "True",
                 timeout=300, interval=1)

    def declare_gpus(self) -> None:
        """With no device plugin, they are only a number in the node's status, which makes each repair quicker."""
        self.plane.api("PATCH", f"/api/v1/nodes/{NAME}/status", {"status": {"capacity": {"nvidia.com/gpu": "8"}}})
        self.await_gpus()

    def run_device_plugin(self) -> None:
        """Shaped like that of NVIDIA's chart, but for the program and the host's files that it needs."""
        chart = add_ons.device_plugin()
        program = container(chart["containers"][-1]["name"], DEVICE_PLUGIN, env=chart["containers"][-1]["env"])
        spec = pod_spec(program, tolerations=chart["tolerations"], priorityClassName=chart["priorityClassName"])
        spec["volumes"] += [volume for volume in chart["volumes"] if "configMap" not in volume]
        self.plane.run_workload("daemonset", "kube-system", "nvidia-device-plugin", spec)
        self.await_gpus()

    def await_gpus(self) -> None:
        wait_for("the GPUs to be allocatable",
                 lambda: self.get()["status"]["allocatable"].get("nvidia.com/gpu") == "8", timeout=300)

    def enrol(self) -> None:
        self.plane.kubectl("apply", "-f", "-", input=self.guest.out("lockstepctl manifest"))

    def await_enrolment(self) -> None:
        """An idle service asks the cluster at growing intervals, and arms the bridge once it is enrolled."""
        self.guest.run("until grep -qs auto- /run/gpu-lockstep/bridge.json; do sleep 0.5; done", timeout=400)

    def get(self) -> Any:
        return self.plane.api("GET", f"/api/v1/nodes/{NAME}")

    def condition(self, kind: str) -> str | None:
        return next((c["status"] for c in self.get()["status"].get("conditions", []) if c["type"] == kind), None)

    def deploy(self, name: str, spec: dict[str, Any], kind: str = "deployment") -> None:
        self.plane.run_workload(kind, "default", name, spec)

    def ready_pod(self, app: str, other_than: Any = None) -> Any:
        def find() -> Any:
            return next((pod for pod in self.plane.items(f"/api/v1/namespaces/default/pods?labelSelector=app={app}")
                         if "deletionTimestamp" not in pod["metadata"]
                         and (not other_than or pod["metadata"]["uid"] != other_than["metadata"]["uid"])
                         and any(c["type"] == "Ready" and c["status"] == "True"
                                 for c in pod["status"].get("conditions", []))), None)

        return wait_for(f"a pod of {app} to be Ready", find, timeout=400, interval=1)

    def driver_seen_by(self, pod: Any) -> str:
        """The version that the pod's gpu-job printed when it opened the GPU."""
        logs = f"/var/log/pods/*_{pod['metadata']['uid']}/*/*.log"
        line = wait_for("the pod's log", lambda: self.guest.run(f"grep -h driver {logs}", check=False).stdout)
        return line.split("on driver ")[-1].split()[0]

    def errors(self, version: str) -> list[str]:
        """All that keeps the node from being healthy on that driver."""
        node = self.get()
        annotations = node["metadata"].get("annotations", {})
        checks = {
            f"driver {version} is loaded": driver.loaded(self.guest) == version,
            "nvidia-smi works": self.guest.succeeds("nvidia-smi"),
            "nvidia-persistenced runs": self.guest.succeeds("systemctl is-active nvidia-persistenced"),
            "the node is schedulable": not node["spec"].get("unschedulable"),
            "our marks are gone": not {"gpu-lockstep.io/cordon", "karpenter.sh/do-not-disrupt"} & set(annotations),
            "GPUDriverHealthy is True": self.condition("GPUDriverHealthy") == "True",
            "the slot is free": not self.plane.slots(),
        }
        return [check for check, holds in checks.items() if not holds]

    def await_healthy(self, version: str) -> None:
        self.guest.await_driver(version)
        wait_for("the condition", lambda: self.condition("GPUDriverHealthy") == "True")
        assert self.errors(version) == []

    def is_cordoned(self) -> bool:
        return bool(self.get()["spec"].get("unschedulable"))


def same_containers(before: Any, after: Any) -> bool:
    def identity(pod: Any) -> Any:
        statuses = pod["status"]["containerStatuses"]
        return pod["metadata"]["uid"], [(status["containerID"], status["restartCount"]) for status in statuses]

    return bool(identity(before) == identity(after))


@contextmanager
def running_node(gpus: bool = True, **more: Path) -> Iterator[Node]:
    """A Ready node on the old driver, with our package installed and the cluster not yet enrolled."""
    image = Image()
    progress("building our package and the stand-in driver")
    payload = {**driver.payload(image), "kubelet": programs.kubelet(),
               "device_plugin.py": Path(__file__).with_name("device_plugin.py"), **more}

    with ControlPlane() as plane, Guest(image, payload, plane.port) as guest:
        node = Node(plane, guest)
        progress(f"installing driver {driver.OLD} and gpu-lockstep")
        driver.set_up_deb_host(guest)
        node.join()
        if gpus:
            node.declare_gpus()
        wait_for("the service to find the cluster", lambda: node.condition("GPUDriverHealthy") == "True", 120)
        yield node
