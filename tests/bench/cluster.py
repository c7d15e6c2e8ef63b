"""The real daemon on the real API server, with a folder for its host."""
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from statistics import median
from typing import Callable, Iterator

from lab.common import LabError, run, stop, wait_for
from lab.crowd import Crowd, record, SLOTS, watch
from lab.enrolled import EnrolledPlane
from lab.host import BRIDGE, Host, NEW, OLD
from lab.rig import container, GPU, Rig

from .figures import Figure, Figures, in_turns, timed
from .host import check_against_modinfo, enlarge_module

BUS = ["--system", "--print-reply", "--dest=io.gpu_lockstep.Manager1", "/io/gpu_lockstep/Manager1"]
HOLD_LOCK = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"
ALL_FEATURES = """
[Repair]
Window=Sat,Sun 22:00-06:00
Blackout=2099-12-24
Bridge=yes
Fence=yes
[Packages]
Upgrades=gate
MinAge=7d
[Fleet]
Canaries=2
Soak=1d
"""


@contextmanager
def enrolled() -> Iterator[EnrolledPlane]:
    with EnrolledPlane() as plane:
        plane.enrol()
        yield plane


def note_sync(host: Host, request: str) -> dict[str, str]:
    """Marks the request as carried out. A daemon whose sync fails would go on trying, and never be idle."""
    state = host.root / f"{BRIDGE}.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "order": request}))
    return {"status": "done"}


@contextmanager
def one_node(configuration: str = "", layout: str = "", policy: str = "") -> Iterator[Rig]:
    with enrolled() as plane:
        plane.set_policy(conf=policy)
        rig = Rig(plane, Path(tempfile.mkdtemp(prefix="gpu-lockstep-rig.")))
        # Its kubelet polls, which would compete for the server.
        rig.closing.set()
        if layout:
            rig.host = Host(rig.folder / layout, layout).install(OLD).load(OLD)
        try:
            rig.prepare(f"[Repair]\nMode=report\n{configuration}")
            if "Upgrades=gate" in policy:
                rig.environment["STANDIN_GATE"] = str(rig.folder)
            if "Bridge=yes" in policy:
                rig.host.add_bridge(OLD)
                rig.on_sync = lambda request: note_sync(rig.host, request)
            rig.restart()
            rig.await_healthy()
            yield rig
        finally:
            rig.log = lambda: ""
            rig.close()
            shutil.rmtree(rig.folder)


def figure_of(pid: int, file: str, name: str) -> int:
    return int(re.findall(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[0])


def processor_time(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def requests(plane: EnrolledPlane, *labels: str) -> int:
    lines = plane.request("GET", "/metrics")[1].decode().splitlines()
    return sum(int(float(line.split()[-1])) for line in lines
               if line.startswith("apiserver_request_total") and all(label in line for label in labels))


def end_pods_at_once(rig: Rig) -> None:
    """As a kubelet does whose containers need no time to stop."""
    local = threading.local()

    def end(name: str) -> None:
        if not hasattr(local, "connection"):
            local.connection = HTTPSConnection("127.0.0.1", rig.plane.port, context=rig.plane.admin_tls)
        local.connection.request("DELETE", f"{rig.pods_path}/{name}?gracePeriodSeconds=0")
        local.connection.getresponse().read()

    with ThreadPoolExecutor(4) as pool:
        for _, kind, pod in watch(rig.plane, rig.pods_path):
            if kind == "MODIFIED" and pod["metadata"].get("deletionGracePeriodSeconds"):
                pool.submit(end, pod["metadata"]["name"])


def drain(count: int, rounds: int) -> Figures:
    with one_node() as rig:
        changes = record(rig.plane, rig.pods_path)
        threading.Thread(target=end_pods_at_once, args=(rig,), daemon=True).start()

        def until_all_are_gone(command) -> float:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda i: rig.add_pod(f"pod-{i}", wait=False, containers=[container(**GPU)]),
                              range(count)))
                list(pool.map(lambda i: rig.plane.api("PATCH", f"{rig.pods_path}/pod-{i}/status", {"status": {
                    "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}), range(count)))
            time.sleep(1)
            changes.clear()
            start = time.monotonic()
            command()
            wait_for("the pods to go", lambda: sum(kind == "DELETED" for _, kind, _ in changes) == count, timeout=600)
            return max(when for when, kind, _ in changes if kind == "DELETED") - start

        spent = []

        def ours() -> float:
            # The rounds go back and forth between two versions, and going back rejects the newer one.
            rig.ctl("approve", NEW)
            rig.upgrade()
            rig.await_state("idle", "Mode=report")
            before = processor_time(rig.daemon.pid)
            seconds = until_all_are_gone(lambda: rig.ctl("repair"))
            rig.await_healthy()
            spent.append(processor_time(rig.daemon.pid) - before)
            return seconds

        def kubectl() -> float:
            ends = []
            until_all_are_gone(lambda: ends.append(timed(lambda: rig.plane.kubectl("drain", rig.name, timeout=900))))
            rig.set_cordon(False)
            return ends[0]

        # At five requests a second, kubectl needs minutes for each thousand.
        yield Figure(f"drain-{count}", *in_turns(rounds, *([ours] if count > 200 else [ours, kubectl])))
        yield Figure(f"drain-{count}-processor", median(spent))
        yield Figure(f"drain-{count}-memory", figure_of(rig.daemon.pid, "status", "VmHWM") / 1024, unit="MB")


def await_property(rig: Rig, name: str, value: str) -> None:
    wait_for(f"{name} to be {value}", lambda: f'"{value}"' in run(
        "dbus-send", *BUS, "org.freedesktop.DBus.Properties.Get", "string:io.gpu_lockstep.Manager1",
        f"string:{name}", env=rig.environment).stdout, interval=0.005)


def time_to_notice(rig: Rig, after_upgrade: Callable[[], object] = lambda: None) -> float:
    lock = rig.host.write("var/lib/dpkg/lock-frontend", "")
    holder = subprocess.Popen([sys.executable, "-c", HOLD_LOCK, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder.stdout.readline()
    rig.upgrade()
    await_property(rig, "Verdict", "unknown")
    after_upgrade()
    time.sleep(0.5)
    return timed(lambda: (stop(holder), await_property(rig, "Verdict", "mismatch" if rig.is_mismatched() else "ok")))


def notice(rounds: int) -> Figures:
    with one_node(layout="rhel") as rig:
        yield Figure("notice", *in_turns(rounds, lambda: time_to_notice(rig)))

        if not rig.is_mismatched():
            rig.upgrade()
        module = enlarge_module(rig.host)
        content = module.read_bytes()

        def with_large_module() -> float:
            rig.upgrade()
            await_property(rig, "Verdict", "ok")
            seconds = time_to_notice(rig, lambda: module.write_bytes(content))
            await_property(rig, "Remedy", "reload")
            return seconds

        yield Figure("notice-large", *in_turns(rounds, with_large_module))


def check_running(rounds: int) -> Figures:
    with one_node(layout="rhel") as rig:
        rig.upgrade()
        module = enlarge_module(rig.host)
        rig.restart()
        await_property(rig, "Remedy", "reload")
        yield check_against_modinfo("check-running", rig.host, module, rounds, env=rig.environment)


def idle(rounds: int) -> Figures:
    """Beside it, a daemon with no cluster shows what is left without the watches. Neither has a watchdog here."""
    # We count context switches, and each write of the metrics would add several while it waits for the disk.
    no_metrics = "[Metrics]\nTextfileDirectory="
    with one_node(no_metrics, policy=ALL_FEATURES) as rig:
        alone = Rig(rig.plane, rig.folder / "alone")
        alone.closing.set()
        try:
            alone.start(f"Enabled=no\n{no_metrics}")
            time.sleep(10)
            pids = rig.daemon.pid, alone.daemon.pid
            before = [figure_of(pid, "status", "voluntary_ctxt_switches") for pid in pids]
            time.sleep(600)
            wakes = [figure_of(pid, "status", "voluntary_ctxt_switches") - n for pid, n in zip(pids, before)]
        finally:
            alone.log = lambda: ""
            alone.close()

        yield Figure("idle", figure_of(pids[0], "smaps_rollup", "Pss") / 1024, unit="MB")
        yield Figure("idle-anonymous", figure_of(pids[0], "status", "RssAnon") / 1024, unit="MB")
        yield Figure("idle-wake-ups", wakes[0], unit="wake-ups")
        yield Figure("idle-wake-ups-no-cluster", wakes[1], unit="wake-ups")


def hand_off(count: int, rounds: int) -> Figures:
    name, wanted = "hand-off" if count == 200 else f"hand-off-{count}", 4 * rounds
    with enrolled() as plane:
        # With the one slot taken, all of them queue.
        plane.api("POST", SLOTS, {"metadata": {"name": "default-0", "labels": {"gpu-lockstep.io/slot": "true"}},
                                  "data": {"pool": "default", "node": "another"}})
        before = requests(plane)
        with Crowd(plane, count) as crowd:
            wait_for("all to queue", lambda: sum("Waiting for a slot" in (crowd.folder / each / "log").read_text()
                                                 for each in crowd.names) == count, timeout=900, interval=2)
            time.sleep(5)
            yield Figure(f"{name}-requests-to-queue", (requests(plane) - before) / count, unit="requests")
            changes = record(plane, SLOTS)
            lost, asked = requests(plane, 'code="409"', "configmaps"), requests(plane)
            plane.api("DELETE", f"{SLOTS}/default-0")
            wait_for("the hand-offs", lambda: sum(kind == "ADDED" for _, kind, _ in changes) >= wanted, timeout=1800)

            freed, taken = ([when for when, kind, _ in changes if kind == each] for each in ("DELETED", "ADDED"))
            yield Figure(name, median(b - a for a, b in zip(freed, taken)))
            yield Figure(f"{name}-lost-claims", (requests(plane, 'code="409"', "configmaps") - lost) / len(taken),
                         unit="claims")
            yield Figure(f"{name}-requests", (requests(plane) - asked) / len(taken), unit="requests")
            yield Figure(f"{name}-slot-events", len(changes) / len(taken), unit="events")
            yield Figure(f"{name}-memory", figure_of(crowd.processes[-1].pid, "status", "RssAnon") / 1024, unit="MB")


def endurance(rounds: int) -> Figures:
    """The baseline is the same daemon, halfway, when its history is full."""
    with enrolled() as plane, Crowd(plane, 1) as crowd:
        folder, pid = crowd.folder / crowd.names[0], crowd.processes[-1].pid
        environment = {**os.environ, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/bus"}

        def await_repairs(n: int) -> None:
            wait_for(f"repair {n}", lambda: (folder / "log").read_text().count("Result: repaired") >= n, interval=0.02)

        def hint() -> None:
            run("dbus-send", *BUS, "io.gpu_lockstep.Manager1.PackagesChanged", env=environment)

        def sample() -> tuple[float, int]:
            time.sleep(3)
            return figure_of(pid, "status", "RssAnon") / 1024, len(os.listdir(f"/proc/{pid}/fd"))

        await_repairs(1)
        for n in range(1, 201):
            for _ in range(49):
                hint()
            (folder / "next").symlink_to("../old")
            (folder / "next").replace(folder / "host")
            hint()
            await_repairs(n + 1)
            if n == 100:
                early = sample()

        late = sample()
        if crowd.processes[-1].poll() is not None:
            raise LabError("the daemon has ended")
        yield Figure("endurance-memory", late[0], early[0], "MB")
        yield Figure("endurance-descriptors", late[1], early[1], "open")
