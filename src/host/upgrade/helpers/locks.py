"""The package managers' locks, for a helper that is about to change packages. Each lasts until the helper ends.

A library may take the same lock again, since it runs in this process. rpm's own lock cannot be held for a child, so
these keep out dnf, and not a bare rpm.
"""
import atexit
import fcntl
import os
from contextlib import suppress

from protocol import Locked

DPKG_FRONTEND = "/var/lib/dpkg/lock-frontend"
DPKG_DATABASE = "/var/lib/dpkg/lock"
DNF4_STATE = "/var/lib/dnf"
DNF5_SYSTEM = "/var/lib/dnf/system-repo.lock"
DNF5_TRANSACTION = "/run/dnf/rpmtransaction.lock"


def lock_file(path: str) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        raise Locked(f"a package manager holds {path}") from error
    return descriptor


def lock_dpkg() -> None:
    lock_file(DPKG_FRONTEND)
    os.environ["DPKG_FRONTEND_LOCKED"] = "1"

    # dpkg takes this one itself, so it is only tested.
    os.close(lock_file(DPKG_DATABASE))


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


def lock_dnf5() -> None:
    # From dnf 5.4 on, other commands wait for this one. Older versions have only the second, and fail on it.
    if os.path.exists(DNF5_SYSTEM):
        lock_file(DNF5_SYSTEM)
    lock_file(DNF5_TRANSACTION)


def lock_zypper() -> None:
    """Our caller holds this one."""


LOCKS = {"apt": lock_dpkg, "dnf": lock_dnf4, "dnf5": lock_dnf5, "zypper": lock_zypper}
