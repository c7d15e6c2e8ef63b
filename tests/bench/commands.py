"""Every command and every method of the bus, on a node of three sizes. Its host is a folder with a mismatch."""
import json
import re
import resource
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import mean, median
from typing import Iterator

from lab.common import LabError, progress, run, write
from lab.enrolled import EnrolledPlane
from lab.host import BUILD, lockstepctl, NEW, OLD
from lab.rig import container, GPU, Rig

from . import fleet
from .cluster import enrolled, figure_of, processor_time
from .figures import Figure, Figures

INTERFACE = "io.gpu_lockstep.Manager1"
OBJECT = [INTERFACE, "/io/gpu_lockstep/Manager1"]
ROUNDS_MAX = 3
OTHER = "555.42.06"
NO_OPTIONS = "a{sv} 0"


@dataclass
class Size:
    gpus: int
    processes: int
    users: int
    packages: int
    log_lines: int
    drop_ins: int
    rejections: int
    attempts: int
    pods: int
    nodes: int


USUAL = Size(gpus=8, processes=300, users=16, packages=2000, log_lines=10_000, drop_ins=3, rejections=5, attempts=10,
             pods=30, nodes=100)
SIZES = {
    "small": Size(gpus=1, processes=20, users=1, packages=300, log_lines=500, drop_ins=0, rejections=0, attempts=0,
                  pods=1, nodes=1),
    "usual": USUAL,
    "large": Size(*(10 * count for count in astuple(USUAL))),
}

# A name, what follows it, and the exit status. One that changes something is followed by the one that takes it back.
# In this state the service refuses retry, rollback and release, so their time is that of the refusal.
# The status of verify depends on this machine's GPUs.
COMMANDS = [
    ("status", "", 0), ("check", "--root {root}", 3), ("notice", "--root {root}", 0), ("config", "--root {root}", 0),
    ("history", "", 0), ("wait", "", 3), ("manifest", "", 0), ("doctor", "", 3), ("verify", "", None),
    ("report", "--root {root} {folder}/report.tar.gz", 0), ("users", "--root {root}", 0),
    ("plan", "--root {root} --kubeconfig {folder}/kubeconfig", 3),
    ("repair", "", 0), ("disarm", "", 0), ("cancel", "", 0), ("pause", "", 0), ("resume", "", 0),
    ("reject", OTHER, 0), ("approve", OTHER, 0), ("expedite", OTHER, 0), ("expedite --undo", OTHER, 0),
    ("bridge", "off", 0), ("retry", "", 1), ("rollback", "", 1), ("release", "", 1),
    ("fleet", "", 0), ("fleet history", "", 0), ("fleet wait", "", 3),
    ("fleet pause", "measuring", 0), ("fleet resume", "", 0),
    ("fleet reject", OTHER, 0), ("fleet approve", OTHER, 0), ("fleet expedite", OTHER, 0),
    ("fleet expedite --undo", OTHER, 0), ("fleet release", "{node}", 1), ("fleet disarm", "{node}", 0),
]
METHODS = [
    ("GetAll", f"s {INTERFACE}", 0), ("GetDetails", "", 0), ("ListHistory", "", 0), ("ListAttempts", "", 0),
    ("Check", "", 0), ("ListUsers", "", 0), ("Plan", "", 0),
    ("Repair", NO_OPTIONS, 0), ("Disarm", "", 0), ("Cancel", "", 0), ("Pause", "st measuring 0", 0),
    ("Resume", "", 0), ("Reject", f"ss {OTHER} measuring", 0), ("Approve", f"s {OTHER}", 0),
    ("Expedite", f"s {OTHER}", 0), ("UndoExpedite", f"s {OTHER}", 0),
    ("SetBridge", "b false", 0), ("Retry", "", 1), ("RetryWithOptions", NO_OPTIONS, 1), ("Rollback", NO_OPTIONS, 1),
    ("Release", "", 1), ("PackagesChanged", "", 0),
]


def fill_host(rig: Rig, size: Size) -> None:
    host = rig.host
    for i in range(1, size.gpus):
        address = f"sys/bus/pci/devices/0001:{i:02x}:00.0"
        host.write(f"{address}/vendor", "0x10de\n")
        host.write(f"{address}/class", "0x030200\n")
        host.link(f"{address}/driver", "../../drivers/nvidia")
        host.device(f"dev/nvidia{i}", 195, i)
    for i in range(size.processes):
        host.add_process(10_000 + i, holds="/dev/nvidia0" if i < size.users else "")

    description = "Description: a package\n" + " A line that says what the package is for, and how to use it.\n" * 12
    host.write("var/lib/dpkg/status", "".join(
        f"Package: package-{i}\nStatus: install ok installed\nVersion: 1.0\n{description}\n"
        for i in range(size.packages)))
    host.write("var/log/dpkg.log", "".join(
        f"2026-03-03 12:00:00 status installed {'libnvidia-compute-550' if i % 20 == 0 else 'libc6'}:amd64 {OLD}-1\n"
        for i in range(size.log_lines)))

    # The service and the commands with --root each have a folder of settings.
    for folder in (rig.folder / "etc", host.root / "etc/gpu-lockstep"):
        for i in range(size.drop_ins):
            write(folder / f"gpu-lockstep.conf.d/{i}.conf", f"[Repair]\nTimeZone=Europe/Berlin\nStopUnits=unit-{i}\n")


def fill_state(rig: Rig, size: Size) -> None:
    rejections = [{"version": f"400.{i}", "reason": "it failed validation"} for i in range(size.rejections)]
    write(rig.folder / "state/rejections.json", json.dumps({"format": 1, "rejections": rejections}))

    entries = [{"serial": i, "id": f"repair-{i}", "time": (1_780_000_000 + i) * 10**6, "result": "repaired",
                "message": f"Driver {OLD} is loaded, and works.", "remedy": "reload", "from": NEW, "to": OLD,
                "pods_moved": 8, "pods": [f"team/train-{pod}" for pod in range(8)],
                "stays": [{"state": state, "length": 10**7} for state in ("waiting", "draining", "reloading")]}
               for i in range(size.attempts)]
    write(rig.folder / "state/history.json", json.dumps({"format": 1, "entries": entries}))


def fill_cluster(rig: Rig, size: Size) -> None:
    def add_pod(number: int) -> None:
        rig.add_pod(f"pod-{number}", wait=False, containers=[container(**(GPU if number % 4 == 0 else {}))])
        rig.plane.api("PATCH", f"{rig.pods_path}/pod-{number}/status", {"status": {"phase": "Running"}})

    present = len(rig.plane.items("/api/v1/nodes"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_pod, range(size.pods)))
        list(pool.map(lambda i: rig.plane.api("POST", "/api/v1/nodes", fleet.node(i)), range(present, size.nodes)))


@contextmanager
def node_of(plane: EnrolledPlane, size: Size) -> Iterator[Rig]:
    rig = Rig(plane, Path(tempfile.mkdtemp(prefix="gpu-lockstep-rig.")))
    # Its kubelet polls, which would compete for the server.
    rig.closing.set()
    try:
        rig.prepare("[Repair]\nMode=report")
        rig.environment["KUBECONFIG"] = str(plane.admin_kubeconfig)
        for fill in (fill_host, fill_state, fill_cluster):
            fill(rig, size)

        rig.upgrade()
        rig.restart()
        status = rig.await_state("idle", "Mode=report")
        if len(status["rejected"]) != size.rejections:
            raise LabError("the service did not read the rejections")
        yield rig
    finally:
        rig.log = lambda: ""
        rig.close()
        shutil.rmtree(rig.folder)


def command_lines(rig: Rig) -> Iterator[tuple[str, list[object], int | None]]:
    for name, arguments, status in COMMANDS:
        words = arguments.format(root=rig.host.root, folder=rig.folder, node=rig.name).split()
        yield re.sub("[ -]+", "-", name), [BUILD / "lockstepctl", *name.split(), *words], status
    for name, arguments, status in METHODS:
        interface = "org.freedesktop.DBus.Properties" if name == "GetAll" else INTERFACE
        yield f"{name}()", ["busctl", "call", *OBJECT, interface, name, *arguments.split()], status


def check_that_none_is_missing(rig: Rig) -> None:
    """All that `fleet VERB NODE` stands for take the same way, so one of them is enough."""
    commands = re.findall(r"^  ((?:fleet )?[a-z]+)\b", lockstepctl("--help").stdout, re.M)
    xml = run("busctl", "introspect", "--xml-interface", *OBJECT, env=rig.environment).stdout
    methods = re.findall(r'<method name="(\w+)"', xml.partition(f'<interface name="{INTERFACE}"')[2])

    missing = {*commands, *methods} - {name for name, _, _ in COMMANDS + METHODS}
    if missing or not commands or not methods:
        raise LabError(f"these are not measured: {sorted(missing) or 'all'}")


def processor_time_of_all(rig: Rig) -> float:
    """Of our children that have ended, of the daemon, and of its workers. The last is counted in hundredths."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    workers = Path(f"/proc/{rig.daemon.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return children.ru_utime + children.ru_stime + processor_time(rig.daemon.pid) + sum(map(int, workers)) / 100


def await_rest(rig: Rig) -> None:
    """Until the daemon has no worker, and has not run for a moment."""
    children = Path(f"/proc/{rig.daemon.pid}/task/{rig.daemon.pid}/children")
    before = None
    while (now := processor_time(rig.daemon.pid)) != before or children.read_text():
        before = now
        time.sleep(0.02)


def measure(rig: Rig, argv: list[object], status: int | None) -> tuple[float, float]:
    """The time until the answer, and the processor's time until the service has done all that follows."""
    processor_before, start = processor_time_of_all(rig), time.monotonic()
    done = run(*argv, env=rig.environment, check=False)
    elapsed = time.monotonic() - start
    if status not in (None, done.returncode):
        raise LabError(f"{argv} exited {done.returncode}, not {status}:\n{done.stdout[-1000:]}{done.stderr}")

    await_rest(rig)
    return elapsed, processor_time_of_all(rig) - processor_before


def commands(rounds: int) -> Figures:
    with enrolled() as plane:
        plane.set_policy(**fleet.policy())
        for label, size in SIZES.items():
            progress(f"setting up the {label} node")
            with node_of(plane, size) as rig:
                check_that_none_is_missing(rig)
                await_rest(rig)
                yield Figure(f"{label}-service-memory", figure_of(rig.daemon.pid, "smaps_rollup", "Pss") / 1024,
                             unit="MB")

                samples: dict[str, list[tuple[float, float]]] = {}
                for _ in range(min(rounds, ROUNDS_MAX)):
                    (rig.folder / "report.tar.gz").unlink(missing_ok=True)
                    for name, argv, status in command_lines(rig):
                        samples.setdefault(name, []).append(measure(rig, argv, status))

                for name, pairs in samples.items():
                    elapsed, processor = zip(*pairs)
                    yield Figure(f"{label}-{name}", 1000 * median(elapsed), unit="ms")
                    yield Figure(f"{label}-{name}-processor", 1000 * mean(processor), unit="ms")
