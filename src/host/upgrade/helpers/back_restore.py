"""Plans the way from whatever is installed to a saved set, and takes it."""
import glob
import os
from pathlib import Path
from typing import List, Optional, Set

from back_system import change, MEBIBYTE, Package, Plan, Problem, require_room, sha256, System
from protocol import Failure, InstallFailure, leave_marker, Locked, Message

# For the package database, the scripts and a module's build.
MARGIN = 64 * MEBIBYTE


def read_saved(system: System, folder: Path, entry: Message) -> Package:
    path: Path = folder / entry["file"]
    if not path.is_file() or sha256(path) != entry["sha256"]:
        raise Failure(f"{path} is missing or damaged")
    return system.read(path)


def select(packages: List[Package], entries: List[Message]) -> List[Package]:
    wanted = {(entry["name"], entry["version"]) for entry in entries}
    return [package for package in packages if (package.name, package.version) in wanted]


class Planner:
    """Starts from what has to be installed and removed, and adds only what the dependencies force."""

    def __init__(self, system: System, request: Message) -> None:
        folder = Path(request["folder"])
        saved = [read_saved(system, folder, entry) for entry in request["packages"]]
        spare_names = {entry["name"] for entry in request["packages"] if entry["spare"]}

        self.system = system
        self.spare = [package for package in saved if package.name in spare_names and not self.is_in_place(package)]
        self.removable = select(system.installed, request["removable"])
        self.plan = Plan(install=[package for package in saved if self.must_install(package, spare_names)],
                         remove=select(system.installed, request["unwanted"]))

    def namesakes(self, saved: Package) -> List[Package]:
        """The installed packages that it would replace."""
        packages = [package for package in self.system.installed if package.name == saved.name]
        return [package for package in packages if package.version == saved.version or not saved.multiversion]

    def is_in_place(self, saved: Package) -> bool:
        return {(package.version, package.whole) for package in self.namesakes(saved)} == {(saved.version, True)}

    def must_install(self, saved: Package, spare_names: Set[str]) -> bool:
        if saved.name in spare_names:
            return not all(package.whole for package in self.namesakes(saved))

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

    def resolve(self) -> None:
        # What is broken among other packages today is not for a rollback to mend.
        ours = {package.name for package in self.plan.install + self.spare + self.removable}
        others = {package.label for package in self.system.installed if package.name not in ours}
        tolerated = {problem for problem in self.system.problems(Plan([], [])) if problem.owner in others}

        while True:
            problems = [problem for problem in self.system.problems(self.plan) if problem not in tolerated]
            if not problems:
                return
            if not any(self.solve(problem) for problem in problems):
                raise Failure(f"going back would break a dependency: {problems[0].text}")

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
    planner.respect_holds()
    return planner.plan


def check_room(system: System, plan: Plan) -> None:
    names = {package.name for package in plan.install + plan.remove}
    freed = sum(package.size for package in system.installed if package.name in names and package.whole)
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
