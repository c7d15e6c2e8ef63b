"""Packages that cannot be upgraded while others are deferred. With best=True, one of them fails dnf's whole run."""
from typing import Dict, Iterator, List, NamedTuple, Set

from dnf_library import ALL, Library, Package
from dnf_plan import by_version, pairs
from rpm_versions import split


class Tie(NamedTuple):
    """The package cannot move if all of the others are deferred."""
    name: str
    others: Set[str]


def names(packages: List[Package]) -> Set[str]:
    return {package.name for package in packages}


def newest_upgrades(library: Library) -> List[Package]:
    upgrades = sorted(library.upgrades(ALL, security_only=False), key=lambda package: by_version(package.version))
    return list({(package.name, package.architecture): package for package in upgrades}.values())


def follows(requirement: str, providers: List[Package]) -> bool:
    """Whether it asks for at least the version that is installed, so that the next release will ask for the next."""
    bound = requirement.partition(" >= ")[2]
    return any(split(provider.version)[1] == split(bound)[1] for provider in providers)


def installed_ties(library: Library, newest: List[Package]) -> Iterator[Tie]:
    replaced = names(newest) - names(library.install_only())
    coming = pairs(newest)

    for package in library.installed(ALL):
        for text, requirement in library.requirements(package).items():
            if " >= " not in text and " = " not in text:
                continue

            providers = library.providers(requirement)
            installed = [provider for provider in providers if provider.is_installed]

            # These show a tie before the release that would fail the run.
            if " = " in text or follows(text, installed):
                yield Tie(package.name, names(installed))

            # An upgrade would take away what the package needs.
            if " = " in text and names(installed) <= replaced and not pairs(providers) & coming:
                yield from (Tie(name, {package.name}) for name in names(installed))


def coming_ties(library: Library, newest: List[Package]) -> Iterator[Tie]:
    """Upgrades that need something which is not installed yet."""
    missing: Dict[str, Set[str]] = {}

    for package in newest:
        for text, requirement in library.requirements(package).items():
            if text not in missing:
                providers = library.providers(requirement)
                is_met = any(provider.is_installed for provider in providers)
                missing[text] = set() if is_met else names(providers)
            yield Tie(package.name, missing[text])


def find_ties(library: Library, globs: List[str]) -> List[str]:
    newest = newest_upgrades(library)
    ties = [tie for tie in (*installed_ties(library, newest), *coming_ties(library, newest)) if tie.others]
    gated = names(library.installed(globs) + library.available(globs))
    deferred = set(gated)

    # A package that is tied is deferred too, which can tie further ones.
    while True:
        tied = {tie.name for tie in ties if tie.others <= deferred}
        if tied <= deferred:
            return sorted(deferred - gated)
        deferred |= tied
