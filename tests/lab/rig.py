"""The real daemon and the real API server, around a host that is a folder and a kubelet that is a thread."""
import itertools
import json
import os
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from .common import LabError, stop, wait_for, write
from .control_plane import ControlPlane
from .host import BUILD, Host, lockstepctl, NEW, OLD, script
from .proxy import Proxy

DAEMON = BUILD / "tests/cluster/standin-daemon"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
PERSISTENCED = "nvidia-persistenced.service"
PERSISTENCED_PID = 9

STANDIN_PROGRAM = """#!{python} -I
import socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect("{socket}")
    test.sendall(" ".join(sys.argv[1:]).encode() + b"\\n")
    print(test.makefile().read())
"""

numbers = itertools.count(100)


def container(name: str = "main", **more: Any) -> dict[str, Any]:
    return {"name": name, "image": "none", **more}


class Rig:
    """A pod's name says what its containers do: "holder" opens the GPU, "crasher" fails during a mismatch, "slow" does
    not end when it is told to, and "pending" never starts."""

    def __init__(self, plane: ControlPlane, folder: Path, fleet: "Rig | None" = None) -> None:
        """In the fleet of another rig, it shares that one's namespace and is the kubelet of its own pods alone."""
        self.plane, self.folder = plane, folder
        self.name = f"node-{next(numbers)}"
        self.namespace = fleet.namespace if fleet else self.name
        self.neighbours: list[str] = fleet.neighbours if fleet else []
        self.neighbours.append(self.name)
        self.node_path, self.pods_path = f"/api/v1/nodes/{self.name}", f"/api/v1/namespaces/{self.namespace}/pods"
        self.host = Host(folder / "host").install(OLD).load(OLD)
        self.target = OLD
        self.pem = plane.node_certificate(self.name)
        self.proxy = Proxy(plane.port, plane.tls(self.pem))
        self.kubeconfig = write(folder / "kubeconfig", plane.kubeconfig(self.pem))
        self.program = DAEMON  # that the next start or restart runs
        self.daemon: subprocess.Popen[bytes] | None = None
        self.bus: subprocess.Popen[bytes] | None = None

        self.pids: dict[str, int] = {}
        self.started: set[str] = set()
        self.crashing: set[str] = set()
        self.restarts_crashers = False  # once the mismatch is over, with no back-off
        self.starts: Callable[[Any], bool] = lambda pod: True
        self.calls: list[str] = []
        self.broken_promises: list[str] = []
        self.on_operation: Callable[[], dict[str, str]] = self.reload
        self.operation = ""  # the type of the last one that was asked for, such as "reload"
        self.on_survey: Callable[[], object] = lambda: None
        self.on_sync: Callable[[str], dict[str, str]] = lambda request: {
            "status": "failed", "detail": "a folder of files has no bridge to tend"}
        self.on_prove: Callable[[], Any] = lambda: {"status": "done"}
        self.closing = threading.Event()

        if not fleet:
            plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.owner = plane.api("POST", f"/api/v1/namespaces/{self.namespace}/configmaps",
                               {"metadata": {"name": self.name}})
        self.register()
        self.kubelet = threading.Thread(target=self.be_kubelet)
        self.kubelet.start()

    def register(self) -> None:
        resources = {"pods": "500", "cpu": "8", "memory": "8Gi", "nvidia.com/gpu": "8"}
        self.plane.api("POST", "/api/v1/nodes", {
            "metadata": {"name": self.name, "labels": {"lab": self.name, "fleet": self.namespace}},
            "status": {"capacity": resources, "allocatable": resources,
                       "conditions": [{"type": "Ready", "status": "True"}],
                       "nodeInfo": {"bootID": BOOT_ID}}})

    def close(self) -> None:
        self.closing.set()
        self.kubelet.join()
        status = None
        if self.daemon:
            self.daemon.terminate()
            status = self.daemon.wait(30)
            print(self.log())
        if self.bus:
            stop(self.bus)
            self.server.shutdown()
            self.server.server_close()
        self.proxy.close()

        self.plane.request("DELETE", self.node_path)
        for kind in ("daemonsets", "deployments", "replicasets"):
            self.plane.request("DELETE", f"/apis/apps/v1/namespaces/{self.namespace}/{kind}")
        self.plane.request("DELETE", f"{self.pods_path}?gracePeriodSeconds=0")
        self.plane.request("DELETE", "/api/v1/namespaces/gpu-lockstep/configmaps")
        assert not self.broken_promises
        assert status in (None, 0) and "Sanitizer" not in self.log() and "runtime error" not in self.log()

    # The cluster

    def node(self) -> Any:
        return self.plane.api("GET", self.node_path)

    def patch(self, **metadata: Any) -> None:
        self.plane.api("PATCH", self.node_path, {"metadata": metadata})

    def offer_gpus(self, count: int) -> None:
        self.plane.api("PATCH", f"{self.node_path}/status", {"status": {"allocatable": {"nvidia.com/gpu": str(count)}}})

    def evictions(self) -> list[str]:
        """The names of the pods, in order, if the daemon speaks through the proxy. Dry runs are left out."""
        return [e.path.split("/")[-2] for e in self.proxy.seen if e.path.endswith("/eviction")]

    def set_cordon(self, cordoned: bool) -> None:
        self.plane.api("PATCH", self.node_path, {"spec": {"unschedulable": cordoned}})

    def is_cordoned(self) -> bool:
        return bool(self.node()["spec"].get("unschedulable"))

    def events(self, namespace: str = "default") -> list[tuple[str, str]]:
        events = self.plane.items(f"/api/v1/namespaces/{namespace}/events")
        return [(event["reason"], event["message"]) for event in events if event["source"].get("host") == self.name]

    def pods(self) -> dict[str, Any]:
        return {pod["metadata"]["name"]: pod for pod in self.plane.items(self.pods_path)}

    def owner_reference(self, kind: str) -> dict[str, Any]:
        """The garbage collector looks for an owner only if it knows the kind."""
        owner, version = self.owner, "lab.test/v1"
        if kind == "ConfigMap":
            version = "v1"
        elif kind == "Job":
            version = "batch/v1"
            owner = self.plane.api("POST", f"/apis/batch/v1/namespaces/{self.namespace}/jobs", {
                "metadata": {"generateName": "job-"},
                "spec": {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}})
        return {"apiVersion": version, "kind": kind, "name": owner["metadata"]["name"],
                "uid": owner["metadata"]["uid"], "controller": True}

    def add_pod(self, name: str, bare: bool = False, metadata: Any = None, wait: bool = True, owner: str = "ConfigMap",
                **spec: Any) -> str:
        uid = self.plane.api("POST", self.pods_path, {
            "metadata": {"name": name, "labels": {"app": name.split("-")[0]},
                         "ownerReferences": [] if bare else [self.owner_reference(owner)], **(metadata or {})},
            "spec": {"nodeName": self.name, "containers": [container()], **spec}})["metadata"]["uid"]
        if wait:
            wait_for(f"pod {name} to start", lambda: uid in self.started, interval=0.02)
        return str(uid)

    def add_daemon_set(self, name: str, selector: dict[str, str] | None = None, **options: Any) -> str:
        self.plane.run_workload("daemonset", self.namespace, name, {
            "nodeSelector": {"lab": self.name, **(selector or {})}, "containers": [container(**options)]})
        return self.daemon_pod(name)

    def deploy(self, name: str, replicas: int = 1, **spec: Any) -> list[str]:
        """A Deployment that the scheduler places in this fleet. Returns its pods' names once they are Ready."""
        self.plane.run_workload("deployment", self.namespace, name, {
            "nodeSelector": {"fleet": self.namespace}, "containers": [container()], **spec}, replicas=replicas)
        return wait_for(f"the pods of {name}", lambda: len(pods := self.ready_pods(name)) == replicas and pods or None)

    def ready_pods(self, app: str) -> list[str]:
        return [name for name, pod in self.pods().items()
                if pod["metadata"]["labels"]["app"] == app and "deletionTimestamp" not in pod["metadata"]
                and any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", []))]

    def daemon_pod(self, app: str, other_than: str = "") -> str:
        return wait_for(f"a pod of {app}", lambda: next((
            uid for pod in self.pods().values() if pod["metadata"]["labels"]["app"] == app
            and (uid := pod["metadata"]["uid"]) in self.started and uid != other_than), None))

    def add_budget(self, name: str, app: str, pods: int, healthy: int | None = None, **spec: Any) -> None:
        path = f"/apis/policy/v1/namespaces/{self.namespace}/poddisruptionbudgets"
        self.plane.api("POST", path,
                       {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": app}}, **spec}})

        def is_counted() -> bool:
            status = self.plane.api("GET", f"{path}/{name}")["status"]
            return (status["expectedPods"], status["currentHealthy"]) == (pods, pods if healthy is None else healthy)

        wait_for(f"the budget {name} to be counted", is_counted)

    def is_mismatched(self) -> bool:
        return (self.host.root / "sys/module/nvidia/version").read_text().strip() != self.target

    def sync_pod(self, pod: Any) -> None:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        node = pod["spec"].get("nodeName")
        if node != self.name and node in self.neighbours:
            return
        if uid in self.crashing and self.restarts_crashers and not self.is_mismatched():
            self.crashing.remove(uid)
            self.started.remove(uid)
        if "deletionTimestamp" in pod["metadata"]:
            if "slow" not in name:
                self.host.remove(f"proc/{self.pids.pop(uid, 0)}")
                self.plane.request("DELETE", f"{self.pods_path}/{name}",
                                   {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            return
        if uid in self.started or not node or not self.starts(pod):
            return

        crashing = "crasher" in name and self.is_mismatched()
        if crashing:
            self.crashing.add(uid)
        elif "holder" in name and not (self.is_mismatched() and self.daemon):
            cgroup_uid = pod["metadata"].get("annotations", {}).get("kubernetes.io/config.hash", uid)
            self.pids[uid] = next(numbers)
            self.host.add_process(self.pids[uid], holds="/dev/nvidia0", cgroup=f"/kubepods/pod{cgroup_uid}/{'c' * 64}")
        if "pending" not in name:
            state = {"waiting": {"reason": "CrashLoopBackOff"}} if crashing else {"running": {}}
            self.plane.api("PATCH", f"{self.pods_path}/{name}/status", {"status": {
                "phase": "Running", "conditions": [{"type": "Ready", "status": str(not crashing)}],
                "containerStatuses": [{**container(), "imageID": "", "restartCount": 0, "ready": not crashing,
                                       "state": state}]}})
        self.started.add(uid)

    def be_kubelet(self) -> None:
        while not self.closing.wait(0.05):
            # Some tests take the API server away.
            with suppress(OSError, LabError):
                for pod in self.pods().values():
                    self.sync_pod(pod)

    # The host

    def upgrade(self) -> None:
        self.target = NEW if self.target == OLD else OLD
        self.host.install(self.target)
        if self.daemon:
            write(self.folder / "run/packages-changed", "")

    def reload(self) -> dict[str, str]:
        self.host.load(self.target)
        return {"status": "done"}

    def hold_the_reload(self) -> threading.Event:
        release = threading.Event()
        self.on_operation = lambda: self.reload() if release.wait(60) else {}
        return release

    def answer(self, verb: str, argument: str) -> dict[str, str]:
        if verb == "prove":
            return self.on_prove()
        if verb == "sync-bridge":
            return self.on_sync(argument)

        self.calls.append(verb if verb == "run-operation" else f"{verb} {argument}")
        if verb == "stop-unit":
            self.host.remove(f"proc/{PERSISTENCED_PID}")
        elif verb == "start-unit":
            self.start_persistenced()
        elif verb == "survey":
            self.on_survey()
        else:
            self.operation = argument
            with suppress(OSError):
                slots = [s for s in self.plane.slots() if s["data"]["node"] == self.name and "deadline" in s["data"]]
                if argument != "load" and (self.pids or not self.is_cordoned() or len(slots) != 1):
                    self.broken_promises.append(f"a reload with users {self.pids}, slots {slots}, node {self.node()}")
            return self.on_operation()
        return {"status": "done"}

    def start_persistenced(self) -> None:
        self.host.remove(f"proc/{PERSISTENCED_PID}")
        self.host.add_process(PERSISTENCED_PID, holds="/dev/nvidiactl", cgroup=f"/system.slice/{PERSISTENCED}")

    # The daemon

    def through_proxy(self) -> Proxy:
        write(self.kubeconfig, self.plane.kubeconfig(None, {"server": self.proxy.url}))
        return self.proxy

    def start(self, configuration: str = "") -> None:
        self.prepare(configuration)
        self.restart()

    def prepare(self, configuration: str = "") -> None:
        """Sets up all that the daemon needs, and does not start it."""
        rig, folder = self, self.folder

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                verb, _, argument = self.rfile.readline().decode().strip().partition(" ")
                # A worker that is killed at a shutdown has sent nothing.
                if verb:
                    self.wfile.write(json.dumps(rig.answer(verb, argument)).encode())

        self.server = socketserver.UnixStreamServer(str(folder / "socket"), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        self.bus = subprocess.Popen(["dbus-daemon", "--session", "--nofork", f"--address=unix:path={folder}/bus"],
                                    stderr=subprocess.DEVNULL)
        wait_for("the bus", (folder / "bus").exists, interval=0.02)

        for name in ("state", "run"):
            (folder / name).mkdir(exist_ok=True)
        write(folder / "etc/gpu-lockstep.conf", f"[Metrics]\nTextfileDirectory={folder}/run\n"
              f"[Kubernetes]\nKubeconfig={self.kubeconfig}\n{configuration}\n")
        program = write(folder / "standin", STANDIN_PROGRAM.format(python=sys.executable, socket=folder / "socket"),
                        0o755)
        self.environment = {
            "PATH": os.environ["PATH"], "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/bus",
            "STATE_DIRECTORY": f"{folder}/state", "RUNTIME_DIRECTORY": f"{folder}/run",
            "CONFIGURATION_DIRECTORY": f"{folder}/etc", "STANDIN_ROOT": str(self.host.root),
            "STANDIN_PROGRAM": str(program)}
        self.start_persistenced()

    def hook(self, name: str, phases: str, body: str) -> Path:
        return script(self.folder / "etc/hooks.d" / name, f"# lockstep-phases: {phases}\n{body}")

    def kill(self) -> None:
        if self.daemon:
            stop(self.daemon)

    def restart(self, *wrapper: str) -> None:
        """With SIGKILL, if it runs."""
        self.kill()
        with open(self.folder / "log", "ab") as log:
            self.daemon = subprocess.Popen([*wrapper, self.program], env=self.environment, stderr=log)
        wait_for("the daemon", lambda: self.ctl("status").returncode == 0, interval=0.05)

    def log(self) -> str:
        return (self.folder / "log").read_text() if self.daemon else ""

    def ctl(self, *arguments: str) -> Any:
        return lockstepctl(*arguments, env=self.environment)

    def status(self) -> Any:
        return json.loads(self.ctl("status", "--json").stdout)

    def await_state(self, state: str, reason: str = "") -> Any:
        return wait_for(f"state {state}, with a reason that says {reason!r}", lambda: (
            (now := self.status())["state"] == state and reason in (now["reason"] or "") and now), interval=0.1)

    def await_result(self, result: str) -> Any:
        return wait_for(f"the result {result}", lambda: (
            (last := self.status()["last_repair"]) and last["result"] == result and last), interval=0.1)

    def await_healthy(self) -> None:
        def is_healthy() -> bool:
            status = self.status()
            return (status["state"], status["verdict"], status["versions"]["loaded"]) == ("idle", "ok", self.target)

        wait_for("the repair", is_healthy, timeout=90, interval=0.1)
        self.assert_as_found()

    def assert_as_found(self) -> None:
        metadata = self.node()["metadata"]
        assert not self.is_cordoned()
        assert not {"gpu-lockstep.io/cordon", "karpenter.sh/do-not-disrupt"} & set(metadata.get("annotations", {}))
        assert not [value for value in metadata["labels"].values() if "paused" in value]
        assert not [slot for slot in self.plane.slots() if slot["data"]["node"] == self.name]
        assert (self.host.root / f"proc/{PERSISTENCED_PID}").exists() or not self.daemon

    def plan(self, *arguments: object) -> tuple[int, Any]:
        return self.host.ask("plan", "--kubeconfig", self.kubeconfig, *arguments)
