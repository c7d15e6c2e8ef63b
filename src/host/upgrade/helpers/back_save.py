"""Puts a file of each installed package into a set's folder."""
import os
import shutil
from pathlib import Path
from typing import Dict, List

from back_system import MEBIBYTE, Package, require_room, sha256, System
from protocol import Failure, Message

# Saving stops well short of a full disk, which would harm the host's jobs and the upgrade itself.
RESERVE = 1024 * MEBIBYTE


def keep(source: Path, target: Path) -> None:
    temporary = target.with_name(f"{target.name}.new")
    if temporary.exists():
        temporary.unlink()

    try:
        os.link(source.resolve(), temporary)
    except OSError:
        require_room(target.parent, source.stat().st_size + RESERVE)
        shutil.copyfile(source, temporary)

    with temporary.open("rb") as file:
        os.fsync(file.fileno())
    temporary.rename(target)


class Saver:
    def __init__(self, system: System, request: Message) -> None:
        self.system = system
        self.folder = Path(request["folder"])
        self.scratch = Path(request["scratch"])
        self.caches = [Path(cache) for cache in request["caches"]]
        self.known = {entry["file"]: entry["sha256"] for entry in request["packages"]}
        self.digests: Dict[str, str] = {}
        self.causes: Dict[str, str] = {}

    def target(self, package: Package) -> Path:
        return self.folder / package.file_name

    def take(self, package: Package, source: Path) -> None:
        keep(source, self.target(package))
        self.digests[package.label] = sha256(self.target(package))

    def reuse(self, package: Package) -> None:
        target = self.target(package)
        if target.is_file() and sha256(target) == self.known.get(package.file_name):
            self.digests[package.label] = self.known[package.file_name]

    def take_from(self, package: Package, folders: List[Path]) -> None:
        for folder in folders:
            for path in folder.rglob(package.file_name):
                if self.system.is_file_of(path, package):
                    self.take(package, path)
                    return

    def repack(self, package: Package) -> None:
        # The files are copied first, and then packed.
        require_room(self.scratch, 2 * package.size + RESERVE)
        self.take(package, self.system.repack(package, self.scratch))

    def missing(self, packages: List[Package]) -> List[Package]:
        return [package for package in packages if package.label not in self.digests]

    def gather(self, packages: List[Package]) -> None:
        for package in packages:
            self.reuse(package)
        for package in self.missing(packages):
            self.take_from(package, self.caches)

        absent = self.missing(packages)
        if not absent:
            return

        # A package's file is no larger than what it installs.
        require_room(self.scratch, sum(package.size for package in absent) + RESERVE)
        self.system.download(absent, self.scratch)
        for package in absent:
            self.take_from(package, [self.scratch])

        for package in self.missing(packages):
            try:
                self.repack(package)
            except Failure as cause:
                self.causes[package.label] = f"{package.name} {package.version} cannot be downloaded, and {cause}"


def find(system: System, name: str, version: str) -> List[Package]:
    """rpm has one for each architecture."""
    packages = [package for package in system.installed if package.name == name]
    packages = [package for package in packages if package.version == version or not package.multiversion]

    if {package.version for package in packages} != {version}:
        raise Failure(f"{version} is not the only installed version of {name}")
    if not all(package.whole for package in packages):
        raise Failure(f"{name} is not fully installed")
    return packages


def save(system: System, request: Message) -> Message:
    packages = [package for entry in request["wanted"] for package in find(system, entry["name"], entry["version"])]
    automatic = system.automatic()
    saver = Saver(system, request)

    saver.gather(packages)

    return {
        "packages": [{
            "name": package.name,
            "version": package.version,
            "file": package.file_name,
            "size": saver.target(package).stat().st_size,
            "sha256": saver.digests[package.label],
            "automatic": package.name in automatic,
        } for package in packages if package.label in saver.digests],
        "unsaved": [{"name": package.name, "cause": saver.causes[package.label]}
                    for package in saver.missing(packages)],
    }
