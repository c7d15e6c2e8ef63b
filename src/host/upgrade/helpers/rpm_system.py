"""The way back on a host with dnf 4, dnf 5 or zypper.

rpm itself does the restoring, since it needs no repository and is the same under all three. They differ only in how a
package is downloaded, and in how the administrator holds one.
"""
import re
from pathlib import Path
from typing import Any, Dict, FrozenSet, List, Optional

import rpm

from protocol import Failure
from rpm_holds import dnf4_forbids, dnf5_forbids, zypper_forbids, ZYPPER_TAGS
from way_back import ask, attempt, change, Package, Plan, Problem, System

# SUSE's zypper installs a package that provides this beside the other versions of its name.
MULTIVERSION = "multiversion(kernel)"


def transaction() -> Any:
    # A file is accepted by the digest of the installed package's header, which says more than a signature would.
    result = rpm.TransactionSet()
    result.setVSFlags(rpm._RPMVSF_NOSIGNATURES)
    return result


def text(value: Any) -> str:
    """Before 4.15, rpm gives bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


class Rpm(System):
    def __init__(self) -> None:
        self.headers: Dict[Package, Any] = {}

        database = transaction()
        self.installed = [self.package(header) for header in database.dbMatch()]
        database.closeDB()

    def package(self, header: Any, path: Optional[Path] = None) -> Package:
        provides = frozenset(text(name) for name in header[rpm.RPMTAG_PROVIDENAME])
        package = Package(
            name=header.format("%{NAME}"),
            version=header.format("%{EVR}"),
            label=header.format("%{NEVRA}"),
            file_name=header.format("%{NVRA}.rpm"),
            size=int(header.format("%{LONGSIZE}")),
            provides=provides,
            multiversion=MULTIVERSION in provides,
            path=path)
        self.headers[package] = header
        return package

    def tag(self, package: Package, name: str) -> str:
        return text(self.headers[package].format(f"%{{{name}}}"))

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

    def repack(self, package: Package, folder: Path) -> Path:
        raise Failure("rpm cannot rebuild a package from its installed files")

    def automatic(self) -> FrozenSet[str]:
        """dnf and zypper remember why a name was installed, whatever rpm does to its version."""
        return frozenset()

    def problems(self, plan: Plan) -> List[Problem]:
        """rpm reports only what the transaction itself would break."""
        check = transaction()
        for package in plan.install:
            check.addInstall(self.headers[package], package.label, "i" if package.multiversion else "u")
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

        options = ("--verbose", "--nodeps", "--oldpackage", "--replacepkgs")
        beside = [package.path for package in plan.install if package.multiversion]
        instead = [package.path for package in plan.install if not package.multiversion]

        # The versions of a module package share a few files. zypper lets rpm replace those too.
        if beside and not change("rpm", "--install", "--replacefiles", *options, *beside):
            return False
        return not instead or change("rpm", "--upgrade", *options, *instead)

    def files(self, package: Package) -> List[Path]:
        return [Path(line) for line in ask("rpm", "--query", "--list", package.label).splitlines()
                if line.startswith("/")]

    def owns(self, path: Path) -> bool:
        return "is not owned by any package" not in attempt("rpm", "--query", "--file", path).stdout


class DnfRpm(Rpm):
    def __init__(self, program: str, cache: str) -> None:
        super().__init__()
        self.program = program
        self.cache = cache

    def download(self, packages: List[Package], folder: Path) -> None:
        labels = [package.label for package in packages]

        # With the survey's own lists, which have to stay as they were when the upgrade was simulated.
        options = ["--assumeyes", f"--setopt=cachedir={self.cache}", "--setopt=*.metadata_expire=never"]

        # dnf 5's reinstall would take a lock, and keep the administrator's commands waiting.
        if self.program == "dnf5":
            attempt("dnf5", *options, f"--setopt=system_cachedir={self.cache}", "--setopt=disable_excludes=*",
                    "--setopt=skip_unavailable=true", "download", f"--destdir={folder}", *labels)
        else:
            attempt("dnf", *options, "--setopt=disable_excludes=all,*", "--setopt=keepcache=true",
                    f"--setopt=destdir={folder}", "reinstall", "--downloadonly", *labels)

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        if version == package.version:
            return False
        if dnf4_forbids(package.name, version):
            return True
        return dnf5_forbids(package.name, version, self.tag(package, "ARCH"))


class ZypperRpm(Rpm):
    def download(self, packages: List[Package], folder: Path) -> None:
        requests = [f"{package.name}.{self.tag(package, 'ARCH')}={package.version}" for package in packages]

        # With a lock and a cache of its own, since the administrator's zypper fails while the real lock is held. It
        # still fetches the lists that its cache lacks, but refreshes no service, which would rewrite the repositories.
        attempt("env", f"ZYPP_LOCKFILE_ROOT={folder}", "zypper", "--non-interactive", "--no-refresh", "--no-cd",
                "--ignore-unknown", "--disable-system-resolvables", f"--cache-dir={folder}",
                "download", "--all-matches", *requests)

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        attributes = {attribute: self.tag(package, tag) for attribute, tag in ZYPPER_TAGS.items()}

        if version == package.version:
            return False
        if zypper_forbids(attributes, package.version, is_installed=True):
            return True
        return version is not None and zypper_forbids(attributes, version, is_installed=False)
