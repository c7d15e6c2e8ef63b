"""The verbs of the way back, for any package system.

"save" takes each package's file from the first place that has it: the set itself, a cache, a repository, or the
installed files. "check" plans the way from whatever is installed to a saved set, and "restore" takes it. The request
says which packages must go and which may. No other package is ever removed, and no hold is overridden. dpkg_system.py
and rpm_system.py fill in System.
"""
import glob
import hashlib
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Dict, FrozenSet, List, NamedTuple, Optional, Set

from protocol import Failure, InstallFailure, leave_marker, Locked, Message

MEBIBYTE = 1024 * 1024
# Saving stops well short of a full disk, which would harm the host's jobs and the upgrade itself.
RESERVE = 1024 * MEBIBYTE
# For the package database, the scripts and a module's build.
MARGIN = 64 * MEBIBYTE


class Package(NamedTuple):
    name: str  # as the service spells it
    version: str
    label: str  # tells it from every other package, and names it to the system's tools
    file_name: str
    size: int  # when installed
    provides: FrozenSet[str]
    is_complete: bool = True  # not half installed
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
    """What the way back needs of dpkg or rpm."""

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

    def manual(self) -> FrozenSet[str]:
        """The names that the administrator is known to have asked for."""
        return frozenset()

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
    """Puts a file of each installed package into a set's folder."""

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
    if not all(package.is_complete for package in packages):
        raise Failure(f"{name} is not fully installed")
    return packages


def downloaded(system: System, name: str, version: str, caches: List[Path]) -> List[Package]:
    prefix = glob.escape(name.partition(":")[0])
    paths = [path for cache in caches for suffix in ("_*.deb", "-[0-9]*.rpm") for path in cache.rglob(prefix + suffix)]

    for path in paths:
        with suppress(Failure):
            package = system.read(path)
            if (package.name, package.version) == (name, version):
                return [package]
    return []


def can_stay_changed(system: System, package: Package, changes: List[Message], caches: List[Path]) -> bool:
    """Whether the pending upgrade's change of this package would go with all that is installed now."""
    versions = [change["to"] for change in changes if change["name"] == package.name]
    if not versions:
        return False

    plan = Plan(downloaded(system, package.name, versions[0], caches), []) if versions[0] else Plan([], [package])
    if not plan.install and not plan.remove:
        return False
    return set(system.problems(plan)) <= set(system.problems(Plan([], [])))


def save(system: System, request: Message) -> Message:
    packages = [package for entry in request["wanted"] for package in find(system, entry["name"], entry["version"])]
    automatic = system.automatic()
    saver = Saver(system, request)

    saver.gather(packages)
    unsaved = [package for package in saver.missing(packages)
               if not can_stay_changed(system, package, request["changes"], saver.caches)]

    return {
        "packages": [{
            "name": package.name,
            "version": package.version,
            "file": package.file_name,
            "size": saver.target(package).stat().st_size,
            "sha256": saver.digests[package.label],
            "automatic": package.name in automatic,
        } for package in packages if package.label in saver.digests],
        "unsaved": [{"name": package.name, "cause": saver.causes[package.label]} for package in unsaved],
    }


def read_saved(system: System, folder: Path, entry: Message) -> Package:
    path: Path = folder / entry["file"]
    if not path.is_file() or sha256(path) != entry["sha256"]:
        raise Failure(f"{path} is missing or damaged")
    return system.read(path)


def select(packages: List[Package], entries: List[Message]) -> List[Package]:
    wanted = {(entry["name"], entry["version"]) for entry in entries}
    return [package for package in packages if (package.name, package.version) in wanted]


class Planner:
    """Starts from what has to be installed and removed, and adds what the dependencies force or allow."""

    def __init__(self, system: System, request: Message) -> None:
        folder = Path(request["folder"])
        saved = [read_saved(system, folder, entry) for entry in request["packages"]]
        spare_names = {entry["name"] for entry in request["packages"] if entry["spare"]}

        self.system = system
        self.spare = [package for package in saved if package.name in spare_names and not self.is_in_place(package)]
        self.removable = select(system.installed, request["removable"])
        self.optional = select(saved, [entry for entry in request["packages"] if entry["optional"]])
        self.added = select(self.removable, [{**change, "version": change["to"]} for change in request["changes"]])
        self.plan = Plan(install=[package for package in saved if self.must_install(package, spare_names)],
                         remove=select(system.installed, request["unwanted"]))

    def namesakes(self, saved: Package) -> List[Package]:
        """The installed packages that it would replace."""
        packages = [package for package in self.system.installed if package.name == saved.name]
        return [package for package in packages if package.version == saved.version or not saved.multiversion]

    def is_in_place(self, saved: Package) -> bool:
        return {(package.version, package.is_complete) for package in self.namesakes(saved)} == {(saved.version, True)}

    def must_install(self, saved: Package, spare_names: Set[str]) -> bool:
        if saved.name in spare_names:
            return not all(package.is_complete for package in self.namesakes(saved))

        # The driver's packages are installed again even if they seem to be in place: after a power cut, the database
        # can be ahead of the files. A hold forbids that too.
        is_held = any(self.system.is_held(package, None) for package in self.namesakes(saved))
        return not (is_held and self.is_in_place(saved))

    def drop_stranded_module(self, problem: Problem) -> bool:
        """A module for a kernel that has been removed since stays out, if another of its name comes back."""
        modules = [package for package in self.plan.install if package.multiversion]
        stranded = [package for package in modules if package.label == problem.owner]

        if not stranded or "kernel-uname-r" not in problem.names:
            return False
        if [package.name for package in modules].count(stranded[0].name) == 1:
            return False

        self.plan.install.remove(stranded[0])
        return True

    def solve(self, problem: Problem) -> bool:
        """Returns whether it has changed the plan in a way that may solve the problem."""
        if self.drop_stranded_module(problem):
            return True

        involved = [package for package in self.system.installed if package.label == problem.owner]
        if problem.is_conflict:
            involved += [package for package in self.system.installed if package.provides & problem.names]
        names = {package.name for package in involved}

        spares = [package for package in self.spare if package.name in names]
        spares = [package for package in spares if package not in self.plan.install]
        if spares:
            self.plan.install.extend(spares)
            return True

        surplus = [package for package in involved if package in self.removable and package not in self.plan.remove]
        if surplus:
            self.plan.remove.extend(surplus)
            return True

        providers = [package for package in self.spare if package.provides & problem.names]
        providers = [package for package in providers if package not in self.plan.install]
        self.plan.install.extend(providers)
        return bool(providers)

    def give_up_optional(self, problem: Problem) -> bool:
        """An old kernel's modules stay out if a package that they need could not be saved."""
        packages = [package for package in self.optional if package.label == problem.owner]
        packages = [package for package in packages if package in self.plan.install]

        for package in packages:
            self.plan.install.remove(package)
            self.removable.extend(self.namesakes(package))
        return bool(packages)

    def resolve(self) -> None:
        # What is broken among other packages today is not for a rollback to mend.
        ours = {package.name for package in self.plan.install + self.spare + self.removable}
        others = {package.label for package in self.system.installed if package.name not in ours}
        tolerated = {problem for problem in self.system.problems(Plan([], [])) if problem.owner in others}

        while True:
            problems = [problem for problem in self.system.problems(self.plan) if problem not in tolerated]
            if not problems:
                return
            if any(self.solve(problem) for problem in problems):
                continue
            if not any(self.give_up_optional(problem) for problem in problems):
                raise Failure(f"going back would break a dependency: {problems[0].text}")

    def remove_unneeded(self) -> None:
        """Of the packages that the upgrade added. They may need each other, so it starts from removing them all."""
        going = [package for package in self.added if package not in self.plan.remove]
        if not going:
            return

        manual = self.system.manual()
        going = [package for package in going if package.name not in manual and not self.system.is_held(package, None)]
        offered = {package: package.provides | set(map(str, self.system.files(package))) for package in going}
        tolerated = set(self.system.problems(self.plan))

        while going:
            problems = set(self.system.problems(Plan(self.plan.install, self.plan.remove + going))) - tolerated
            if not problems:
                self.plan.remove.extend(going)
                return

            needed = {name for problem in problems for name in problem.names}
            rest = [package for package in going if not offered[package] & needed]
            # If it cannot be told which of them is needed, they all stay.
            going = rest if rest != going else []

    def respect_hold(self, package: Package, version: Optional[str]) -> None:
        if self.system.is_held(package, version):
            raise Failure(f"{package.name} is held at {package.version}")

    def respect_holds(self) -> None:
        for saved in self.plan.install:
            for package in self.namesakes(saved):
                self.respect_hold(package, saved.version)
        for package in self.plan.remove:
            self.respect_hold(package, None)


def make_plan(system: System, request: Message) -> Plan:
    # As on SUSE's transactional systems.
    if os.statvfs("/usr").f_flag & os.ST_RDONLY:
        raise Failure("/usr is read-only")

    planner = Planner(system, request)
    planner.resolve()
    planner.remove_unneeded()
    planner.respect_holds()
    return planner.plan


def check_room(system: System, plan: Plan) -> None:
    names = {package.name for package in plan.install + plan.remove}
    freed = sum(package.size for package in system.installed if package.name in names and package.is_complete)
    sizes = [package.size for package in plan.install]

    # A package is unpacked beside the one that it replaces.
    require_room(Path("/usr"), max(sum(sizes) - freed, 0) + max(sizes, default=0) + MARGIN)
    require_room(Path("/var/lib"), MARGIN)


def remove_strays(system: System, plan: Plan, request: Message) -> None:
    """An install that was cut off can leave libraries that no package lists, and ldconfig picks the highest version."""
    saved, abandoned = f".so.{request['version']}", f".so.{request['abandoned']}"
    if not request["abandoned"] or saved == abandoned:
        return

    libraries = [str(path) for package in plan.install for path in system.files(package) if path.name.endswith(saved)]
    patterns = [glob.escape(library.replace(saved, abandoned)) + "*" for library in libraries]
    strays = [path for pattern in patterns for path in glob.glob(pattern) if not system.owns(Path(path))]

    if strays:
        change("rm", "-f", "--", *strays)
        change("ldconfig")


def check_unchanged(system: System, request: Message) -> None:
    """The request says what to remove, and was made before we had the lock."""
    planned_for = {(entry["name"], entry["version"]) for entry in request["installed"]}
    if planned_for != {(package.name, package.version) for package in system.installed}:
        raise Locked("another program has just changed packages")


def restore(system: System, request: Message) -> Message:
    check_unchanged(system, request)
    plan = make_plan(system, request)
    check_room(system, plan)
    automatic = frozenset(entry["name"] for entry in request["packages"] if entry["automatic"])

    leave_marker(request["marker"])
    try:
        if not system.apply(plan, automatic):
            raise Failure("not all of the saved packages could be installed")
        remove_strays(system, plan, request)
    except Failure as failure:
        raise InstallFailure(failure) from failure

    # rpm does not sync what it unpacks, and the record is about to say that the packages are in place. A sync of
    # everything could hang on a network file system.
    change("sync", "--file-system", "/usr", "/boot", "/etc", "/var/lib")
    return {}


def check(system: System, request: Message) -> Message:
    make_plan(system, request)
    return {}


VERBS = {"save": save, "check": check, "restore": restore}
