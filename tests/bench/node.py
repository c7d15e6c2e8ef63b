"""A complete repair on the real node, beside the two scripts that operators write for it."""
import time
from typing import Callable

from lab.common import progress, wait_for
from lab.crowd import record
from lab.driver import install, loaded, make_nodes_at_boot, other
from lab.node import container, GPU, GPU_JOB, IDLE, NAME, Node, pod_spec, running_node

from .figures import Figure, Figures, in_turns

PODS = "/api/v1/namespaces/default/pods"
RELOAD = ("systemctl stop nvidia-persistenced; until rmmod nvidia_uvm nvidia || ! lsmod | grep -q nvidia;"
          "do sleep 1; done; modprobe nvidia-uvm; rm /dev/nvidia-uvm;"
          "systemd-tmpfiles --boot --create nvidia.conf; systemctl start nvidia-persistenced; nvidia-smi")


def await_all_ready(node: Node) -> None:
    def all_ready() -> bool:
        pods = node.plane.items(PODS)
        return len(pods) == 12 and all("deletionTimestamp" not in pod["metadata"] and any(
            c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
            for pod in pods)

    wait_for("all pods to be Ready", all_ready, timeout=1200, interval=0.5)


def repair(rounds: int) -> Figures:
    with running_node() as node:
        guest, plane = node.guest, node.plane
        node.enrol()
        guest.configure("Mode=report")
        plane.run_workload("deployment", "default", "train", pod_spec(container("main", GPU_JOB, resources=GPU)),
                           replicas=2)
        plane.run_workload("deployment", "default", "web", pod_spec(container("main", IDLE)), replicas=10)
        await_all_ready(node)

        def from_the_cordon(fix: Callable[[str], None]) -> float:
            target = other(loaded(guest))
            install(guest, target)
            make_nodes_at_boot(guest, target)
            guest.await_state("idle", "Mode=report")

            changes = record(plane, "/api/v1/nodes")
            fix(target)
            await_all_ready(node)
            seconds = time.monotonic() - next(when for when, _, each in changes if each["spec"].get("unschedulable"))
            guest.await_driver(target)
            progress(f"{fix.__name__}: {seconds:.1f} s")
            return seconds

        def ours(target: str) -> None:
            guest.run("lockstepctl repair --wait", timeout=900)

        def by_reboot(target: str) -> None:
            boot = guest.boot_id()
            plane.kubectl("drain", NAME, timeout=900)
            guest.run("systemctl reboot", check=False)
            wait_for("the node", lambda: node.get()["status"]["nodeInfo"]["bootID"] != boot
                     and node.condition("Ready") == "True", timeout=900, interval=0.5)
            plane.kubectl("uncordon", NAME)

        def by_reload(target: str) -> None:
            plane.kubectl("drain", NAME, timeout=900)
            guest.run(RELOAD)
            plane.kubectl("uncordon", NAME)

        # A round takes minutes.
        times = in_turns(min(rounds, 3), *(lambda fix=fix: from_the_cordon(fix)
                                           for fix in (ours, by_reboot, by_reload)))
        yield Figure("repair", times[0], times[1])
        yield Figure("repair-reload", times[0], times[2])
