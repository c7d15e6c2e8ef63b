"""The package managers' locks, for a helper that is about to change packages. Each lasts until the helper ends."""
import atexit
import fcntl
import os
from contextlib import suppress

from dnf_release import uses_dnf5
from protocol import Locked

DPKG_FRONTEND = "/var/lib/dpkg/lock-frontend"
DNF4_STATE = "/var/lib/dnf"
DNF5_TRANSACTION = "/run/dnf/rpmtransaction.lock"


def lock_file(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        raise Locked(f"a package manager holds {path}") from error


def lock_dpkg() -> None:
    lock_file(DPKG_FRONTEND)
    os.environ["DPKG_FRONTEND_LOCKED"] = "1"


def lock_dnf4() -> None:
    import dnf.exceptions
    import dnf.lock

    lock = dnf.lock.build_rpmdb_lock(DNF4_STATE, True)
    try:
        lock.__enter__()
    except dnf.exceptions.LockError as error:
        raise Locked(f"a package manager holds {lock.target}") from error

    def release() -> None:
        # A transaction of our own has removed the file already, and another program may have made it again.
        with suppress(FileNotFoundError), open(lock.target) as file:
            if file.read() == str(os.getpid()):
                lock.__exit__()

    atexit.register(release)


def lock_dnf() -> None:
    """rpm's own lock cannot be held for a child, so this keeps out dnf, and not a bare rpm."""
    if uses_dnf5():
        lock_file(DNF5_TRANSACTION)
    else:
        lock_dnf4()
