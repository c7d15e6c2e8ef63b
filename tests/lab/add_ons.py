"""The pods of common add-ons, with what their charts and operators put in the parts that concern a drain."""
from typing import Any

PLUGIN_IMAGE = "registry.test/nvidia/k8s-device-plugin:v0.18.0"
DRA_IMAGE = "registry.test/nvidia/k8s-dra-driver-gpu:v25.8.0"
GPU_TOLERATIONS = [{"key": "CriticalAddonsOnly", "operator": "Exists"},
                   {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
ONE_GPU = {"limits": {"nvidia.com/gpu": "1"}}


def host_path(name: str, path: str) -> dict[str, Any]:
    return {"name": name, "hostPath": {"path": path}}


def scratch(*names: str) -> list[dict[str, Any]]:
    return [{"name": name, "emptyDir": {}} for name in names]


def of_plugin_chart(name: str, *volumes: dict[str, Any]) -> dict[str, Any]:
    """NVIDIA/k8s-device-plugin, with a ConfigMap."""
    return {
        "priorityClassName": "system-node-critical", "tolerations": GPU_TOLERATIONS,
        "initContainers": [{"name": f"{name}-init", "image": PLUGIN_IMAGE}],
        "containers": [{"name": f"{name}-sidecar", "image": PLUGIN_IMAGE},
                       {"name": f"{name}-ctr", "image": PLUGIN_IMAGE,
                        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}],
        "volumes": [*volumes, {"name": "available-configs", "configMap": {"name": "configs"}}, *scratch("config")]}


def device_plugin() -> dict[str, Any]:
    return of_plugin_chart("nvidia-device-plugin",
                           host_path("kubelet-device-plugins-dir", "/var/lib/kubelet/device-plugins"))


def feature_discovery() -> dict[str, Any]:
    return of_plugin_chart("gpu-feature-discovery",
                           host_path("output-dir", "/etc/kubernetes/node-feature-discovery/features.d"))


def dra_driver() -> dict[str, Any]:
    """The kubelet plugin of NVIDIA/k8s-dra-driver-gpu."""
    return {"containers": [{"name": "compute-domains", "image": DRA_IMAGE}, {"name": "gpus", "image": DRA_IMAGE}],
            "volumes": [host_path("plugins-registry", "/var/lib/kubelet/plugins_registry"),
                        host_path("plugins", "/var/lib/kubelet/plugins")]}


def network_operator() -> dict[str, Any]:
    """Calico's and Cilium's: a Deployment that tolerates every taint."""
    return {"hostNetwork": True, "tolerations": [{"operator": "Exists"}]}


def ray_worker() -> dict[str, Any]:
    """KubeRay's, under its autoscaler v2."""
    return {"owner": "RayCluster", "restartPolicy": "Never",
            "metadata": {"labels": {"app": "ray", "ray.io/node-type": "worker"}},
            "containers": [{"name": "ray-worker", "image": "none", "resources": ONE_GPU}],
            "volumes": [{"name": "shared-mem", "emptyDir": {"medium": "Memory"}}]}


def virt_launcher() -> dict[str, Any]:
    """KubeVirt's pod around a virtual machine."""
    return {"owner": "VirtualMachineInstance", "restartPolicy": "Never",
            "metadata": {"labels": {"app": "vm", "kubevirt.io": "virt-launcher"}},
            "containers": [{"name": "compute", "image": "none"}],
            "volumes": scratch("private", "public", "sockets", "libvirt-runtime", "ephemeral-disks")}
