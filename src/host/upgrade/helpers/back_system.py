"""What the way back needs of a package system, and the plumbing that both systems share."""
import hashlib
import os
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import FrozenSet, List, NamedTuple, Optional

from protocol import Failure

MEBIBYTE = 1024 * 1024


class Package(NamedTuple):
    name: str  # as the service spells it
    version: str
    label: str  # tells it from every other package, and names it to the system's tools
    file_name: str
    size: int  # when installed
    provides: FrozenSet[str]
    whole: bool = True
    multiversion: bool = False  # it is installed beside the other versions of its name
    path: Optional[Path] = None  # of its saved file; None for a package that is installed


class Problem(NamedTuple):
    """A dependency that would not hold."""

    owner: str  # the label of the package that declares it
    names: FrozenSet[str]
    is_conflict: bool
    text: str


class Plan(NamedTuple):
    install: List[Package]
    remove: List[Package]


class System(ABC):
    installed: List[Package]

    @abstractmethod
    def read(self, path: Path) -> Package:
        """The package in a file."""

    @abstractmethod
    def is_file_of(self, path: Path, package: Package) -> bool:
        """Whether the file is undamaged, and holds that installed package."""

    @abstractmethod
    def download(self, packages: List[Package], folder: Path) -> None:
        """As many of them as the repositories still have."""

    @abstractmethod
    def repack(self, package: Package, folder: Path) -> Path:
        """Makes a package file of what is installed."""

    @abstractmethod
    def automatic(self) -> FrozenSet[str]:
        """The names that are marked as automatically installed, if an install would lose that mark."""

    @abstractmethod
    def is_held(self, package: Package, version: Optional[str]) -> bool:
        """Whether the administrator forbids taking it to that version, or with None, removing it."""

    @abstractmethod
    def problems(self, plan: Plan) -> List[Problem]:
        """What would be broken afterwards."""

    @abstractmethod
    def apply(self, plan: Plan, automatic: FrozenSet[str]) -> bool:
        """Returns whether the system's tools reported success."""

    @abstractmethod
    def files(self, package: Package) -> List[Path]:
        """Of an installed package."""

    @abstractmethod
    def owns(self, path: Path) -> bool:
        """Whether any package lists the file."""


def attempt(*argv: object, folder: Optional[Path] = None) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([str(word) for word in argv], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, cwd=folder, encoding="utf-8", errors="surrogateescape")


def ask(*argv: object) -> str:
    done = attempt(*argv)
    if done.returncode != 0:
        raise Failure(f'{argv[0]} says "{" ".join(done.stderr.split())}"')
    return done.stdout


def change(*argv: object) -> bool:
    """It has no deadline, and its output goes to the log."""
    return subprocess.run([str(word) for word in argv], stdin=subprocess.DEVNULL).returncode == 0


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(MEBIBYTE), b""):
            digest.update(block)
    return digest.hexdigest()


def require_room(folder: Path, needed: int) -> None:
    status = os.statvfs(folder)
    free = status.f_bavail * status.f_frsize
    if free < needed:
        raise Failure(f"{folder} has {free // MEBIBYTE} MiB free, and {-(-needed // MEBIBYTE)} MiB are needed")
