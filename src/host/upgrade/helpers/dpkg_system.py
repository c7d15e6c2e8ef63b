"""The way back on a host with apt.

dpkg itself does the restoring, since apt refuses to work on much of what a failed install leaves. dpkg cannot simulate
a transaction, so this module checks the dependencies of the planned state, and then tells dpkg to ignore them on the
way there.
"""
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Dict, FrozenSet, Iterator, List, Optional, Tuple

import apt_pkg

from protocol import Failure
from way_back import ask, attempt, change, Package, Plan, Problem, System

FIELDS = ["Package", "Architecture", "Multi-Arch", "Version", "Installed-Size", "Status", "Provides", "Pre-Depends",
          "Depends", "Conflicts", "Breaks", "Replaces"]
SHOW_FORMAT = "--showformat=" + "\\t".join(f"${{{field}}}" for field in FIELDS) + "\\n"
# Minimal images tell dpkg to leave these out.
DOCUMENTATION = tuple(f"/usr/share/{folder}/" for folder in ("doc", "info", "lintian", "locale", "man"))
# The plan has checked the final state. On the way there, the dependencies of two versions cannot all hold.
DPKG = ["dpkg", "--force-depends,breaks,conflicts,downgrade,remove-reinstreq,confdef,confold"]

Control = Dict[str, str]
Relation = Tuple[str, str, str]  # name, version, operator


def parse_controls(text: str) -> List[Control]:
    return [dict(zip(FIELDS, line.split("\t"))) for line in text.splitlines()]


def relations(control: Control, *fields: str) -> List[List[Relation]]:
    """Each is a list of alternatives."""
    return [group for field in fields for group in apt_pkg.parse_depends(control[field], False)]


def describe(group: List[Relation]) -> str:
    return " | ".join(f"{name} ({operator} {version})" if version else name for name, version, operator in group)


def bare(name: str) -> str:
    return name.partition(":")[0]


def offers(control: Control, relation: Relation) -> bool:
    name, version, operator = relation
    offered = [(control["Package"], control["Version"])] + [group[0][:2] for group in relations(control, "Provides")]

    versions = [its_version for its_name, its_version in offered if its_name == bare(name)]
    if not version:
        return bool(versions)
    return any(its_version and apt_pkg.check_dep(its_version, operator, version) for its_version in versions)


class Dpkg(System):
    def __init__(self) -> None:
        apt_pkg.init()
        self.native = ask("dpkg", "--print-architecture").strip()
        self.controls: Dict[Package, Control] = {}
        self.installed = self.query()

    def architecture(self, control: Control) -> str:
        return self.native if control["Architecture"] == "all" else control["Architecture"]

    def package(self, control: Control, path: Optional[Path] = None) -> Package:
        name, version, architecture = control["Package"], control["Version"], control["Architecture"]
        package = Package(
            name=name if self.architecture(control) == self.native else f"{name}:{architecture}",
            version=version,
            label=f"{name}:{architecture}",
            file_name=f"{name}_{version.replace(':', '%3a')}_{architecture}.deb",
            size=int(control["Installed-Size"] or 0) * 1024,
            provides=frozenset([name, *(group[0][0] for group in relations(control, "Provides"))]),
            is_complete=bool(path) or control["Status"].endswith(" ok installed"),
            path=path)
        self.controls[package] = control
        return package

    def query(self) -> List[Package]:
        controls = parse_controls(ask("dpkg-query", "--show", SHOW_FORMAT))
        return [self.package(control) for control in controls
                if not control["Status"].endswith(("config-files", "not-installed"))]

    def read(self, path: Path) -> Package:
        return self.package(parse_controls(ask("dpkg-deb", "--show", SHOW_FORMAT, path))[0], path)

    def is_file_of(self, path: Path, package: Package) -> bool:
        if attempt("dpkg-deb", "--contents", path).returncode != 0:
            return False
        return self.read(path).file_name == package.file_name

    def download(self, packages: List[Package], folder: Path) -> None:
        # apt gives up its privileges for a download only if that user can write the file.
        downloads = folder / "downloads"
        downloads.mkdir()
        with suppress(LookupError):
            shutil.chown(downloads, "_apt")

        # One at a time, since apt-get downloads nothing if it lacks one of them.
        for package in packages:
            attempt("apt-get", "download", "--", f"{package.name}={package.version}", folder=downloads)

    def repack(self, package: Package, folder: Path) -> Path:
        if not shutil.which("dpkg-repack"):
            raise Failure("dpkg-repack is not installed")

        work, target = folder / "repack", folder / package.file_name
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()

        # It exits 0 whatever happens.
        done = attempt("dpkg-repack", "--generate", "--tag=none", package.label, folder=work)
        controls = list(work.glob("*/DEBIAN/control"))
        if not controls:
            raise Failure(f'dpkg-repack says "{" ".join(done.stderr.split())}"')

        tree = controls[0].parent.parent
        self.require_files(package, tree, self.drop_changed_conffiles(package, tree))
        ask("dpkg-deb", "-Zgzip", "-z1", "--build", tree, target)
        return target

    def drop_changed_conffiles(self, package: Package, tree: Path) -> List[str]:
        """An edited conffile would pass for the package's own, and the next upgrade would replace it without asking.

        Left out of the package, it stays on the disk as it is. Returns all of the conffiles."""
        lines = ask("dpkg-query", "--show", "--showformat=${Conffiles}", package.label).splitlines()
        digests = {words[0]: words[1] for words in map(str.split, lines) if words}
        unchanged = []

        for name, digest in digests.items():
            copy = tree / name.lstrip("/")
            if copy.is_symlink():
                copy.unlink()
            elif copy.exists() and hashlib.md5(copy.read_bytes()).hexdigest() == digest:
                unchanged.append(name)
            elif copy.exists():
                copy.unlink()

        (tree / "DEBIAN/conffiles").write_text("".join(f"{name}\n" for name in unchanged))
        return list(digests)

    def require_files(self, package: Package, tree: Path, conffiles: List[str]) -> None:
        """dpkg-repack only warns of a file that is missing."""
        for path in self.files(package):
            if str(path) in conffiles or f"{path}/".startswith(DOCUMENTATION):
                continue
            if not os.path.lexists(tree / path.relative_to("/")):
                raise Failure(f"its file {path} is missing")

    def automatic(self) -> FrozenSet[str]:
        return frozenset(ask("apt-mark", "showauto").split())

    def manual(self) -> FrozenSet[str]:
        return frozenset(ask("apt-mark", "showmanual").split())

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        return self.controls[package]["Status"].startswith("hold ")

    def can_serve(self, control: Control, relation: Relation, owner: Control) -> bool:
        if control["Multi-Arch"] == "foreign" or ":" in relation[0]:
            return offers(control, relation)
        return self.architecture(control) == self.architecture(owner) and offers(control, relation)

    def problems_of(self, package: Package, providers: Dict[str, List[Control]]) -> Iterator[Problem]:
        owner = self.controls[package]

        for group in relations(owner, "Pre-Depends", "Depends"):
            if not any(self.can_serve(control, relation, owner)
                       for relation in group for control in providers.get(bare(relation[0]), [])):
                yield Problem(package.label, frozenset(bare(relation[0]) for relation in group), False,
                              f"{package.name} {package.version} needs {describe(group)}")

        for relation, in relations(owner, "Conflicts", "Breaks"):
            name, _, architecture = relation[0].partition(":")
            rivals = [control for control in providers.get(name, []) if control["Package"] != owner["Package"]]
            rivals = [control for control in rivals if architecture in ("", "any", self.architecture(control))]
            if any(offers(control, relation) for control in rivals):
                yield Problem(package.label, frozenset([name]), True,
                              f"{package.name} {package.version} conflicts with {describe([relation])}")

    def problems(self, plan: Plan) -> List[Problem]:
        leaving = {package.name for package in plan.install + plan.remove}
        after = plan.install + [package for package in self.installed if package.name not in leaving]

        providers: Dict[str, List[Control]] = {}
        for package in after:
            for name in package.provides:
                providers.setdefault(name, []).append(self.controls[package])

        return [problem for package in after for problem in self.problems_of(package, providers)]

    def overshadowed(self, plan: Plan) -> List[Package]:
        """dpkg withholds a file from a package while one that Replaces it is installed, and deletes the file when that
        one is downgraded. So a file that the upgrade moved between packages needs a second unpacking."""
        names = {package.name for package in plan.install}
        replaced = [group[0] for package in self.installed if package.name in names
                    for group in relations(self.controls[package], "Replaces")]

        return [package for package in plan.install
                if any(offers(self.controls[package], relation) for relation in replaced)]

    def mark(self, packages: List[Package], automatic: FrozenSet[str]) -> None:
        names = {package.name for package in packages}
        for mark, marked in (("auto", names & automatic), ("manual", names - automatic)):
            if marked:
                change("apt-mark", mark, "--", *sorted(marked))

    def apply(self, plan: Plan, automatic: FrozenSet[str]) -> bool:
        # As apt does, so that DKMS finds the compiler that it found for the install.
        os.environ["PATH"] = apt_pkg.config.find("DPkg::Path") or os.environ["PATH"]

        if plan.remove and not change(*DPKG, "--remove", *(package.label for package in plan.remove)):
            return False

        for packages in (plan.install, self.overshadowed(plan)):
            if packages and not change(*DPKG, "--unpack", *(package.path for package in packages)):
                return False

        # This also finishes what a cut-off install left of other packages, whose failure is not the rollback's.
        change("dpkg", "--force-confdef,confold", "--configure", "--pending")
        self.mark(plan.install, automatic)

        complete = {package.file_name for package in self.query() if package.is_complete}
        return all(package.file_name in complete for package in plan.install)

    def files(self, package: Package) -> List[Path]:
        lines = ask("dpkg-query", "--listfiles", package.label).splitlines()
        return [Path(line) for line in lines if line.startswith("/")]

    def owns(self, path: Path) -> bool:
        # By its name alone, since /lib and /usr/lib are one folder. Only exit status 1 means that none lists it.
        return attempt("dpkg-query", "--search", f"*/{path.name}").returncode != 1
