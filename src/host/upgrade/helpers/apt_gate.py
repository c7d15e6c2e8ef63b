"""The gate's verbs on a host with apt.

Archive says which versions the gate may take, and Plan turns a request into marks in apt's cache. "resolve", "download"
and "install" each make that plan anew, and the last two refuse to go on if it differs from the survey's.
"""
# python3-apt's stubs lack some of its documented members.
# mypy: disable-error-code="attr-defined"
import os
import re
import shlex
import shutil
from typing import Dict, Iterator, List, Optional, Set, Tuple

import apt_pkg

from apt_archive import Archive, is_installed, is_older, name_of, SECTION
from protocol import (Change, check_same, DRIVER_VERSION, encode_plan, Failure, has_name, InstallFailure, Message,
                      ModulePackage, pins_of, Wish, wishes_of)

KERNEL_IMAGE = re.compile(r"linux-image-([0-9].*)")

Alternatives = List[apt_pkg.Dependency]


def dependencies(version: apt_pkg.Version) -> List[Alternatives]:
    return version.depends_list.get("PreDepends", []) + version.depends_list.get("Depends", [])


def describe(dependency: apt_pkg.Dependency) -> str:
    if not dependency.target_ver:
        return dependency.target_pkg.name
    return f"{dependency.target_pkg.name} ({dependency.comp_type_deb} {dependency.target_ver})"


class Plan:
    """apt's resolver knows one candidate for each package. So this picks candidates that fit together first."""

    def __init__(self, archive: Archive, request: Message) -> None:
        self.archive = archive
        self.depcache = archive.depcache
        self.pins = pins_of(request)
        self.downgrade: bool = request["wishes"]["downgrade"]
        self.blockers: Dict[int, Optional[str]] = {}
        self.steered: Set[int] = set()
        self.replaced: Dict[str, str] = {}

        wishes = wishes_of(request)
        self.mark(wishes)
        self.remove_unused([wish.name for wish in wishes if wish.remove and wish.optional])

        self.changed = [package for package in archive.cache.packages if self.is_changed(package)]
        for package in self.changed:
            self.check_allowed(package)

    def choices(self, package: apt_pkg.Package) -> List[apt_pkg.Version]:
        """The versions that it may have afterwards, newest first."""
        offered = self.archive.obtainable(package)
        versions = [version for version in package.version_list if version.id in offered or is_installed(version)]

        pin = self.pins.get(name_of(package))
        if pin:
            return [version for version in versions if version.ver_str == pin]
        return [version for version in versions if self.downgrade or not is_older(version)]

    def targets(self, alternatives: Alternatives) -> List[apt_pkg.Version]:
        versions = [version for dependency in alternatives for version in dependency.all_targets()]
        return [version for version in versions if version.id in (each.id for each in self.choices(version.parent_pkg))]

    def blocker(self, version: apt_pkg.Version) -> Optional[str]:
        """A dependency, however indirect, that nothing on offer meets."""
        if version.id not in self.blockers:
            # Dependencies can form a circle.
            self.blockers[version.id] = None
            found = (self.unmet(version, alternatives) for alternatives in dependencies(version))
            self.blockers[version.id] = next(filter(None, found), None)
        return self.blockers[version.id]

    def unmet(self, version: apt_pkg.Version, alternatives: Alternatives) -> Optional[str]:
        targets = self.targets(alternatives)
        if any(is_installed(target) for target in targets):
            return None
        if any(not self.blocker(target) for target in targets):
            return None
        if targets:
            return self.blocker(targets[0])

        wanted = " | ".join(describe(dependency) for dependency in alternatives)
        cause = self.archive.why_frozen(alternatives[0].target_pkg)
        if not cause:
            cause = "is pinned to another version, or is in no origin that unattended-upgrades may use"
        return f'{name_of(version.parent_pkg)} {version.ver_str} has "Depends: {wanted}", which {cause}'

    def pick(self, wish: Wish) -> Optional[apt_pkg.Version]:
        """None if the package is left as it is."""
        package = self.archive.find(wish.name)
        choices = self.choices(package) if package else []

        # The driver's origin is not followed for a kernel's sake.
        if package and not wish.version:
            offered = {version.id for version in self.archive.offers(package)}
            choices = [version for version in choices if version.id in offered or is_installed(version)]

        if not choices:
            if wish.version and not wish.optional:
                raise Failure(f"{wish.name} {wish.version} is not on offer")
            return None
        if package and not wish.version and not self.archive.is_whitelisted(package):
            return None

        if not wish.optional and not is_installed(choices[0]):
            choices = [version for version in choices if not is_installed(version)]
        for version in choices:
            if not self.blocker(version):
                return version

        if wish.optional or is_installed(choices[0]):
            return None
        raise Failure(self.blocker(choices[0]))

    def steer(self, version: apt_pkg.Version) -> bool:
        """Makes it the candidate, unless its package has been given one."""
        if version.parent_pkg.id in self.steered:
            return False

        self.steered.add(version.parent_pkg.id)
        self.depcache.set_candidate_ver(version.parent_pkg, version)
        return True

    def steer_dependencies(self, version: apt_pkg.Version) -> None:
        for alternatives in dependencies(version):
            targets = self.targets(alternatives)
            if any(is_installed(target) for target in targets):
                continue

            best = next((target for target in targets if not self.blocker(target)), None)
            if best and self.steer(best):
                self.steer_dependencies(best)

    def choose_candidates(self, wishes: List[Wish]) -> List[Tuple[Wish, apt_pkg.Version]]:
        picks = [(wish, self.pick(wish)) for wish in wishes]
        roots = [(wish, version) for wish, version in picks if version]

        for _, version in roots:
            self.steer(version)

        for name in self.pins:
            package = self.archive.find(name)
            for version in self.choices(package) if package else []:
                self.steer(version)

        for _, version in roots:
            self.steer_dependencies(version)
        return roots

    def remove(self, name: str, resolver: apt_pkg.ProblemResolver) -> None:
        package = self.archive.find(name)
        if package and package.current_ver:
            self.depcache.mark_delete(package)
            resolver.protect(package)
            resolver.remove(package)

    def mark(self, wishes: List[Wish]) -> None:
        resolver = apt_pkg.ProblemResolver(self.depcache)
        roots = self.choose_candidates([wish for wish in wishes if not wish.remove])
        leaving = [wish.name for wish in wishes if wish.remove and not wish.optional]
        moving = [version.parent_pkg for _, version in roots if not is_installed(version)]

        # Asking for a package by name must not make it a manually installed one, which would never be removed.
        automatic = {}
        for wish, version in roots:
            model = self.archive.find(wish.replaces or wish.name) or version.parent_pkg
            automatic[wish.name] = not model.current_ver or self.depcache.is_auto_installed(model)
            if wish.replaces:
                self.replaced[wish.name] = wish.replaces

        with apt_pkg.ActionGroup(self.depcache):
            for name in [*self.replaced.values(), *leaving]:
                self.remove(name, resolver)

            # First without dependencies, so that apt does not install an alternative to a package that is asked for.
            for with_dependencies in (False, True):
                for package in moving:
                    self.depcache.mark_install(package, with_dependencies)
                    resolver.protect(package)

            self.resolve(resolver)
            for package in moving:
                self.depcache.mark_auto(package, automatic[name_of(package)])

    def remove_unused(self, names: List[str]) -> None:
        """unattended-upgrades would do this, but it cannot see what an upgrade behind the gate has left over."""
        if not apt_pkg.config.find_b(SECTION + "Remove-New-Unused-Dependencies", True):
            return

        for package in filter(None, map(self.archive.find, names)):
            if self.depcache.is_garbage(package) and not self.archive.why_frozen(package):
                self.depcache.mark_delete(package)

                # Another package that is unused may still depend on it.
                if self.depcache.broken_count > 0:
                    self.depcache.mark_keep(package)

    def resolve(self, resolver: apt_pkg.ProblemResolver) -> None:
        try:
            resolver.resolve(True)
        except apt_pkg.Error as error:
            broken = [name_of(each) for each in self.archive.cache.packages if self.depcache.is_inst_broken(each)]
            raise Failure(f'it would break {", ".join(sorted(broken))}, and apt says "{error}"')

    def is_changed(self, package: apt_pkg.Package) -> bool:
        if self.depcache.marked_keep(package):
            return False
        return bool(package.current_ver) or not self.depcache.marked_delete(package)

    def incoming(self, package: apt_pkg.Package) -> Optional[apt_pkg.Version]:
        if self.depcache.marked_delete(package):
            return None
        return self.depcache.get_candidate_ver(package)

    def check_allowed(self, package: apt_pkg.Package) -> None:
        cause = self.archive.why_frozen(package)
        if cause:
            raise Failure(f"it would change {name_of(package)}, which {cause}")

        version = self.incoming(package)
        if version and version.id not in self.archive.obtainable(package):
            raise Failure(f"it needs {name_of(package)} {version.ver_str}, which unattended-upgrades may not take")

    def changes(self) -> List[Change]:
        def text(version: Optional[apt_pkg.Version]) -> Optional[str]:
            return version.ver_str if version else None

        return [Change(name_of(each), text(each.current_ver), text(self.incoming(each))) for each in self.changed]

    def modules(self) -> Iterator[ModulePackage]:
        """apt knows no files of a package that is not installed, and Ubuntu's modules are linked by a script. But only
        a package with a module needs both one kernel and a version of the driver."""
        installed = [package.current_ver for package in self.archive.cache.packages]

        for version in filter(None, [*installed, *map(self.incoming, self.changed)]):
            if not has_name(version.parent_pkg.name, self.archive.names):
                continue

            needs = [dependency for alternatives in dependencies(version) for dependency in alternatives]
            images = [KERNEL_IMAGE.match(dependency.target_pkg.name) for dependency in needs]
            kernels = [image.group(1) for image in images if image]
            if kernels and any(DRIVER_VERSION.search(dependency.target_ver) for dependency in needs):
                yield ModulePackage(name_of(version.parent_pkg), version.ver_str, kernels)

    def requests(self) -> List[str]:
        """What leads to these changes again. It names them all, since apt's choice among alternatives depends on the
        order of the requests."""
        requests = []
        for name, old, new in self.changes():
            if not new:
                requests.append(f"-{name}={old}")
            elif name in self.replaced:
                requests.append(f"{self.replaced[name]}>{name}={new}")
            else:
                requests.append(f"{name}={new}")
        return requests


def read_archive(request: Message) -> Archive:
    if not shutil.which("unattended-upgrade"):
        raise Failure("unattended-upgrades is not installed, and its settings say which origins to take")

    apt_pkg.init()

    # The downloads have a folder of their own, out of reach of "apt clean" and with no need for apt's locks.
    apt_pkg.config.set("Dir::Cache::Archives", request["cache"])

    # apt takes its cache of dpkg's status for current if that file has the same size, and the same time to the second.
    apt_pkg.config.set("Dir::Cache::pkgcache", "")
    return Archive(request["names"])


def open_archive(request: Message) -> Archive:
    archive = read_archive(request)
    archive.follow(request["origins"])
    return archive


def encode_offer(archive: Archive, version: apt_pkg.Version) -> Message:
    names = {name_of(each.target_pkg) for alternatives in dependencies(version) for each in alternatives}
    return {
        "name": name_of(version.parent_pkg),
        "version": version.ver_str,
        "older": is_older(version),
        "automatic": archive.is_whitelisted(version.parent_pkg),
        "depends": sorted(name for name in names if has_name(name, archive.names)),
    }


def offers(request: Message) -> Message:
    archive = read_archive(request)
    anchors = filter(None, map(archive.find, request["anchors"]))
    found = {origin for package in anchors for origin in archive.find_origins(package, request["origins"])}

    # The lists may be missing for a while.
    origins = sorted(found) or request["origins"]
    archive.follow(origins)

    packages = filter(archive.is_of_driver, archive.cache.packages)
    return {
        "origins": origins,
        "offers": [encode_offer(archive, version) for package in packages for version in archive.offers(package)],
    }


def resolve(request: Message) -> Message:
    plan = Plan(open_archive(request), request)
    return encode_plan(plan.changes(), plan.requests(), plan.modules())


def cached_path(version: apt_pkg.Version) -> str:
    """Where apt looks for a package before it downloads it."""
    parts = (version.parent_pkg.name, version.ver_str, version.arch)
    name = "_".join(apt_pkg.quote_string(part, "_:") for part in parts)
    return f"{apt_pkg.config.find_dir('Dir::Cache::Archives')}{name}.deb"


def fetch(archive: Archive) -> Tuple[apt_pkg.PackageManager, apt_pkg.Acquire]:
    os.makedirs(apt_pkg.config.find_dir("Dir::Cache::Archives") + "partial", exist_ok=True)

    sources = apt_pkg.SourceList()
    sources.read_main_list()
    fetcher = apt_pkg.Acquire()
    fetcher.get_lock(apt_pkg.config.find_dir("Dir::Cache::Archives"))
    manager = apt_pkg.PackageManager(archive.depcache)
    manager.get_archives(fetcher, sources, archive.records)

    for item in fetcher.items:
        if not item.is_trusted and not apt_pkg.config.find_b("APT::Get::AllowUnauthenticated"):
            raise Failure(f"{os.path.basename(item.destfile)} comes from a repository that is not signed")

    fetcher.run()
    for item in fetcher.items:
        if item.status != item.STAT_DONE or not item.complete:
            raise Failure(f'apt cannot fetch {os.path.basename(item.destfile)}, and says "{item.error_text}"')
    return manager, fetcher


def is_intact(archive: Archive, version: apt_pkg.Version, path: str) -> bool:
    archive.records.lookup(next(source for source in version.file_list if not source[0].not_source))
    return os.path.exists(path) and archive.records.hashes.verify_file(path)


def download(request: Message) -> Message:
    archive = open_archive(request)
    plan = Plan(archive, request)
    check_same(plan.changes(), request)
    versions = [version for version in map(plan.incoming, plan.changed) if version]

    # apt trusts a file in its cache if the size is right.
    for version in versions:
        path = cached_path(version)
        if os.path.exists(path) and not is_intact(archive, version, path):
            os.unlink(path)

    _, fetcher = fetch(archive)

    # apt leaves a package of a file: repository where it is, and that may be gone by the time of the install.
    for version in versions:
        path = cached_path(version)
        if not os.path.exists(path):
            local = (item.destfile for item in fetcher.items if item.filesize == version.size)
            shutil.copyfile(next(file for file in local if is_intact(archive, version, file)), path)
    return {"files": [cached_path(version) for version in versions]}


def run_dpkg(manager: apt_pkg.PackageManager, marker: str) -> None:
    apt_pkg.config.set("CommandLine::AsString", "gpu-lockstep")
    apt_pkg.config.set("Dpkg::Use-Pty", "false")
    apt_pkg.config.set("Dpkg::Options::", "--force-confdef")
    apt_pkg.config.set("Dpkg::Options::", "--force-confold")

    # By dpkg itself, since one of apt's hooks may still stop the install before anything has changed.
    apt_pkg.config.set("Dpkg::Options::", f"--pre-invoke=touch {shlex.quote(marker)}")

    # dpkg takes the inner lock itself.
    apt_pkg.pkgsystem_unlock_inner()
    try:
        result = manager.do_install()
    except apt_pkg.Error as error:
        raise InstallFailure(error)
    if result != manager.RESULT_COMPLETED:
        raise InstallFailure("dpkg did not complete the install")


def install(request: Message) -> Message:
    apt_pkg.init()

    # We hold the lock already. This lets apt know, and pass it on to dpkg.
    with apt_pkg.SystemLock():
        archive = open_archive(request)
        plan = Plan(archive, request)

        # Otherwise it is installed already, by a run that has left no result.
        if plan.changed:
            check_same(plan.changes(), request)
            manager, _ = fetch(archive)
            run_dpkg(manager, request["marker"])
    return {}


VERBS = {"offers": offers, "resolve": resolve, "download": download, "install": install}
