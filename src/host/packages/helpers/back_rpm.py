"""rpm itself does the restoring: it needs no repository, and is the same under dnf 4 and dnf 5."""
import configparser
import fnmatch
import re
from pathlib import Path
from typing import Any, Dict, FrozenSet, List, Optional

import rpm

from back_system import ask, attempt, change, Package, Plan, Problem, System
from dnf5_locks import locked_names
from protocol import Failure, has_name

DNF_CACHE = "/var/cache/gpu-lockstep/dnf"
DNF4_LOCK_SETTINGS = "/etc/dnf/plugins/versionlock.conf"


def transaction() -> Any:
    # A file is accepted by the digest of the installed package's header, which says more than a signature would.
    result = rpm.TransactionSet()
    result.setVSFlags(rpm._RPMVSF_NOSIGNATURES)
    return result


def text(value: Any) -> str:
    """Before 4.15, rpm gives bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def lines_of(path: Path) -> List[str]:
    return path.read_text().splitlines() if path.exists() else []


def dnf4_locks() -> List[str]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(DNF4_LOCK_SETTINGS)

    path = settings.get("main", "locklist", fallback="")
    if not path or not settings.getboolean("main", "enabled", fallback=True):
        return []
    return lines_of(Path(path))


def is_locked_by_dnf4(name: str, version: Optional[str]) -> bool:
    """A line is NAME-EPOCH:VERSION-RELEASE.*, and one with a ! before it bans that version."""
    locks: List[bool] = []
    bans: List[bool] = []

    for line in dnf4_locks():
        match = re.fullmatch(r"(!?)(?:\d+:)?(.+?)-(?:\d+:)?(\d[^-]*(?:-[^-]+)?)", line.strip())
        if match and fnmatch.fnmatchcase(name, match.group(2)):
            fits = version is not None and fnmatch.fnmatchcase(f"{version.split(':')[-1]}.*", f"{match.group(3)}*")
            (bans if match.group(1) else locks).append(fits)

    return any(bans) or (bool(locks) and not any(locks))


class Rpm(System):
    def __init__(self) -> None:
        self.headers: Dict[Package, Any] = {}

        database = transaction()
        self.installed = [self.package(header) for header in database.dbMatch()]
        database.closeDB()

    def package(self, header: Any, path: Optional[Path] = None) -> Package:
        package = Package(
            name=header.format("%{NAME}"),
            version=header.format("%{EVR}"),
            label=header.format("%{NEVRA}"),
            file_name=header.format("%{NVRA}.rpm"),
            size=int(header.format("%{LONGSIZE}")),
            provides=frozenset(text(name) for name in header[rpm.RPMTAG_PROVIDENAME]),
            path=path)
        self.headers[package] = header
        return package

    def read(self, path: Path) -> Package:
        try:
            with path.open("rb") as file:
                return self.package(transaction().hdrFromFdno(file.fileno()), path)
        except rpm.error as error:
            raise Failure(f"{path} cannot be read: {error}") from error

    def is_file_of(self, path: Path, package: Package) -> bool:
        if attempt("rpm", "--checksig", "--nosignature", path).returncode != 0:
            return False

        digests = "%{SHA1HEADER} %{SHA256HEADER}"
        return bool(self.headers[self.read(path)].format(digests) == self.headers[package].format(digests))

    def download(self, packages: List[Package], folder: Path) -> None:
        # With the survey's own lists, which have to stay as they were when the upgrade was simulated.
        attempt("dnf", "--assumeyes", f"--setopt=cachedir={DNF_CACHE}", "--setopt=*.metadata_expire=never",
                "--setopt=disable_excludes=all,*", "--setopt=keepcache=true", f"--setopt=destdir={folder}",
                "reinstall", "--downloadonly", *(package.label for package in packages))

    def repack(self, package: Package, folder: Path) -> Path:
        raise Failure("rpm cannot rebuild a package from its installed files")

    def automatic(self) -> FrozenSet[str]:
        """dnf remembers why a name was installed, whatever rpm does to its version."""
        return frozenset()

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        if version == package.version:
            return False
        return is_locked_by_dnf4(package.name, version) or has_name(package.name, locked_names())

    def problems(self, plan: Plan) -> List[Problem]:
        """rpm reports only what the transaction itself would break."""
        check = transaction()
        for package in plan.install:
            check.addInstall(self.headers[package], package.label, "u")
        for package in plan.remove:
            check.addErase(self.headers[package])

        check.check()
        problems = [Problem(owner=text(problem.altNEVR),
                            names=frozenset(re.split(r"[ ]+", text(problem._str).lstrip("("))),
                            is_conflict=problem.type != rpm.RPMPROB_REQUIRES,
                            text=str(problem)) for problem in check.problems()]
        check.closeDB()
        return problems

    def apply(self, plan: Plan, automatic: FrozenSet[str]) -> bool:
        # The plan has checked the final state. rpm's command line cannot remove and install in one transaction.
        if plan.remove and not change("rpm", "--erase", "--verbose", "--nodeps",
                                      *(package.label for package in plan.remove)):
            return False
        if not plan.install:
            return True

        return change("rpm", "--upgrade", "--verbose", "--nodeps", "--oldpackage", "--replacepkgs",
                      *(package.path for package in plan.install))

    def files(self, package: Package) -> List[Path]:
        return [Path(line) for line in ask("rpm", "--query", "--list", package.label).splitlines()
                if line.startswith("/")]

    def owns(self, path: Path) -> bool:
        return "is not owned by any package" not in attempt("rpm", "--query", "--file", path).stdout
