"""Many real daemons, each under its own node's credential, with as little around them as will do."""
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Iterator

from .common import LabError, stop, wait_for, without_inotify, write
from .control_plane import ControlPlane
from .host import BUILD, Host, lockstepctl, NEW, OLD, script

SLOTS = "/api/v1/namespaces/gpu-lockstep/configmaps"

# It fails on a node that has a file "bad".
RELOAD = """
if [ "$1" = prove ]; then echo '{"status": "done"}'; exit; fi
sleep TIME
cd "$(dirname "$0")"
if [ -e bad ]; then echo '{"status": "failed", "detail": "It does not load"}'; exit; fi
ln -sfn ../new host
echo '{"status": "done"}'
"""


def watch(plane: ControlPlane, path: str) -> Iterator[tuple[float, str, Any]]:
    """Every change from now on, with the time at which it was heard of, until the iterator is dropped."""
    def events(version: str) -> Iterator[tuple[float, str, Any]]:
        with suppress(OSError, HTTPException):
            # The server ends a watch whose reader has fallen behind.
            while True:
                connection = HTTPSConnection("127.0.0.1", plane.port, context=plane.admin_tls)
                connection.request("GET", f"{path}?watch=1&resourceVersion={version}")
                for line in connection.getresponse():
                    event = json.loads(line)
                    if event.get("type", "ERROR") == "ERROR":
                        raise LabError(f"the watch on {path} has lost events: {line!r}")
                    version = event["object"]["metadata"]["resourceVersion"]
                    yield time.monotonic(), event["type"], event["object"]

    return events(plane.api("GET", path)["metadata"]["resourceVersion"])


def record(plane: ControlPlane, path: str) -> list[tuple[float, str, Any]]:
    """A list that grows with every change."""
    changes: list[tuple[float, str, Any]] = []
    events = watch(plane, path)
    threading.Thread(target=lambda: any(changes.append(event) for event in events), daemon=True).start()
    return changes


def environment_for(folder: Path) -> dict[str, str]:
    """Of a daemon that has all its files there."""
    return {"PATH": os.environ["PATH"], "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/bus",
            **{f"{kind}_DIRECTORY": str(folder) for kind in ("STATE", "RUNTIME", "CONFIGURATION")},
            "STANDIN_ROOT": f"{folder}/host", "STANDIN_PROGRAM": f"{folder}/program"}


class Crowd:
    def __init__(self, plane: ControlPlane, size: int, reload_time: float = 0) -> None:
        self.plane, self.program, self.first_host = plane, RELOAD.replace("TIME", str(reload_time)), "old"
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-lockstep-crowd."))
        self.names = [f"crowd-{i}" for i in range(size)]
        self.processes: list[subprocess.Popen[bytes]] = []
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.make_hosts()

    def make_hosts(self) -> None:
        Host(self.folder / "old").install(NEW).load(OLD)
        Host(self.folder / "new").install(NEW).load(NEW)

    def labels(self, name: str) -> dict[str, str]:
        return {}

    def environment(self, name: str) -> dict[str, str]:
        return environment_for(self.folder / name)

    def add(self, name: str) -> None:
        folder = self.folder / name
        self.plane.api("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": self.labels(name)}, "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": Path("/proc/sys/kernel/random/boot_id").read_text().strip()}}})
        kubeconfig = write(folder / "kubeconfig", self.plane.kubeconfig(self.plane.node_certificate(name)))
        write(folder / "gpu-lockstep.conf",
              f"[Kubernetes]\nKubeconfig={kubeconfig}\n[Metrics]\nTextfileDirectory={folder}")
        (folder / "host").symlink_to(f"../{self.first_host}")

        # Each bus would take an inotify instance that a daemon needs.
        self.processes.append(subprocess.Popen(
            [*(without_inotify() if len(self.names) > 50 else []), "dbus-daemon", "--session", "--nofork",
             f"--address=unix:path={folder}/bus"], stderr=subprocess.DEVNULL))
        wait_for("the bus", (folder / "bus").exists, interval=0.01)
        script(folder / "program", self.program)
        self.spawn(name)

    def spawn(self, name: str) -> None:
        with open(self.folder / name / "log", "ab") as log:
            self.daemons[name] = subprocess.Popen([BUILD / "tests/cluster/standin-daemon"], stderr=log,
                                                  env=self.environment(name))
        self.processes.append(self.daemons[name])

    def restart(self, name: str) -> None:
        stop(self.daemons[name])
        self.spawn(name)
        wait_for("the daemon", lambda: lockstepctl("status", env=self.environment(name)).returncode == 0)

    def nodes(self, state: str) -> list[Any]:
        nodes = self.plane.items(f"/api/v1/nodes?labelSelector=gpu-lockstep.io/state={state}")
        return [node for node in nodes if node["metadata"]["name"] in self.names]

    def repaired(self) -> int:
        return sum((self.folder / name / "host").resolve().name == "new" for name in self.names)

    def __enter__(self) -> "Crowd":
        try:
            for name in self.names:
                self.add(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            stop(process)
        for name in self.names:
            self.plane.request("DELETE", f"/api/v1/nodes/{name}")
        self.plane.request("DELETE", SLOTS)
        shutil.rmtree(self.folder)
