"""Turns a request into marks in apt's cache."""
from typing import Dict, List, Optional, Set, Tuple

import apt_pkg

from apt_archive import Archive, is_installed, is_older, name_of
from protocol import Change, Failure, Message, pins_of, Wish, wishes_of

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
        self.downgrade: bool = request["downgrade"]
        self.obstacles: Dict[int, Optional[str]] = {}
        self.steered: Set[int] = set()
        self.replaced: Dict[str, str] = {}

        self.mark(wishes_of(request))
        self.changed = [package for package in archive.cache.packages if self.is_changed(package)]
        for package in self.changed:
            self.check_allowed(package)

    def choices(self, package: apt_pkg.Package) -> List[apt_pkg.Version]:
        """The versions that it may have afterwards, newest first."""
        offered = {version.id for version in self.archive.offers(package)}
        versions = [version for version in package.version_list if version.id in offered or is_installed(version)]

        pin = self.pins.get(name_of(package))
        if pin:
            return [version for version in versions if version.ver_str == pin]
        return [version for version in versions if self.downgrade or not is_older(version)]

    def targets(self, alternatives: Alternatives) -> List[apt_pkg.Version]:
        versions = [version for dependency in alternatives for version in dependency.all_targets()]
        return [version for version in versions if version.id in (each.id for each in self.choices(version.parent_pkg))]

    def obstacle(self, version: apt_pkg.Version) -> Optional[str]:
        """A dependency, however indirect, that nothing on offer meets."""
        if version.id not in self.obstacles:
            # Dependencies can form a circle.
            self.obstacles[version.id] = None
            found = (self.unmet(version, alternatives) for alternatives in dependencies(version))
            self.obstacles[version.id] = next(filter(None, found), None)
        return self.obstacles[version.id]

    def unmet(self, version: apt_pkg.Version, alternatives: Alternatives) -> Optional[str]:
        targets = self.targets(alternatives)
        if any(is_installed(target) for target in targets):
            return None
        if any(not self.obstacle(target) for target in targets):
            return None
        if targets:
            return self.obstacle(targets[0])

        wanted = " | ".join(describe(dependency) for dependency in alternatives)
        cause = self.archive.why_frozen(alternatives[0].target_pkg)
        if not cause:
            cause = "is pinned to another version, or is in no origin that unattended-upgrades may use"
        return f'{name_of(version.parent_pkg)} {version.ver_str} has "Depends: {wanted}", which {cause}'

    def pick(self, wish: Wish) -> Optional[apt_pkg.Version]:
        """None if the package is left as it is."""
        package = self.archive.find(wish.name)
        choices = self.choices(package) if package else []

        if not choices:
            if wish.version and not wish.optional:
                raise Failure(f"{wish.name} {wish.version} is not on offer")
            return None
        if package and not wish.version and not self.archive.is_whitelisted(package):
            return None

        if not wish.optional and not is_installed(choices[0]):
            choices = [version for version in choices if not is_installed(version)]
        for version in choices:
            if not self.obstacle(version):
                return version

        if wish.optional or is_installed(choices[0]):
            return None
        raise Failure(self.obstacle(choices[0]))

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

            best = next((target for target in targets if not self.obstacle(target)), None)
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
        moving = [version.parent_pkg for _, version in roots if not is_installed(version)]

        # Asking for a package by name must not make it a manually installed one, which would never be removed.
        automatic = {}
        for wish, version in roots:
            model = self.archive.find(wish.replaces or wish.name) or version.parent_pkg
            automatic[wish.name] = self.depcache.is_auto_installed(model)
            if wish.replaces:
                self.replaced[wish.name] = wish.replaces

        with apt_pkg.ActionGroup(self.depcache):
            for name in [*self.replaced.values(), *(wish.name for wish in wishes if wish.remove)]:
                self.remove(name, resolver)

            # First without dependencies, so that apt does not install an alternative to a package that is asked for.
            for with_dependencies in (False, True):
                for package in moving:
                    self.depcache.mark_install(package, with_dependencies)
                    resolver.protect(package)

            self.resolve(resolver)
            for package in moving:
                self.depcache.mark_auto(package, automatic[name_of(package)])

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
        if version and version.id not in (offer.id for offer in self.archive.offers(package)):
            raise Failure(f"it needs {name_of(package)} {version.ver_str}, which unattended-upgrades may not take")

    def changes(self) -> List[Change]:
        def text(version: Optional[apt_pkg.Version]) -> Optional[str]:
            return version.ver_str if version else None

        return [Change(name_of(each), text(each.current_ver), text(self.incoming(each))) for each in self.changed]

    def requests(self) -> List[str]:
        """What leads to these changes again. New dependencies are left out, so that apt marks them as automatic."""
        requests = []
        for name, old, new in self.changes():
            if not new:
                requests.append(f"-{name}={old}")
            elif name in self.replaced:
                requests.append(f"{self.replaced[name]}>{name}={new}")
            elif old:
                requests.append(f"{name}={new}")
        return requests
