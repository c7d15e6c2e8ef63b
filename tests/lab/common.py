"""Commands, waits and the cache, for every part of the lab."""
import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, TypeVar

T = TypeVar("T")

SOURCE = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("LOCKSTEP_CACHE")
             or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu-lockstep"))
SUDO = [] if os.geteuid() == 0 else ["sudo"]


class LabError(Exception):
    """The lab could not be set up, or something it waited for did not happen."""


def progress(text: str) -> None:
    # Past pytest's capture, since the slow steps happen inside fixtures.
    print(f"[lab] {text}", file=sys.__stderr__, flush=True)


def run(*argv: object, timeout: float = 120, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in argv]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=timeout, **options)
    if check and done.returncode != 0:
        raise LabError(f"{' '.join(words)} exited {done.returncode}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 60, interval: float = 0.25) -> T:
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:.0f} s in vain for {what}")
        time.sleep(interval)
    return result


def write(path: Path, text: str, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def finished_files(folder: Path, pattern: str) -> list[Path]:
    """The service writes a file as NAME.new, and then renames it."""
    return [path for path in folder.glob(pattern) if path.suffix != ".new"]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def without_inotify(kind: str = "instances") -> list[str]:
    """Goes before a command. The limit is that of a user namespace of its own, so the machine's stays as it is."""
    return ["unshare", "--map-current-user", "--keep-caps", "sh", "-c",
            f'echo 0 >/proc/sys/user/max_inotify_{kind} && exec "$@"', "-"]


def stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def cached(name: str, recipe: list[Path | str], build: Callable[[Path], object]) -> Path:
    """Returns the folder that build() filled, building it again only when the recipe's files or words change."""
    digest = hashlib.sha256()
    for part in recipe:
        digest.update(part.read_bytes() if isinstance(part, Path) else part.encode())
    folder = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    if (folder / ".complete").exists():
        return folder

    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            progress(f"building {name}, once, in {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".complete").touch()
    return folder
