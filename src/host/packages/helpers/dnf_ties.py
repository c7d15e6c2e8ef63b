"""Packages that cannot be upgraded while others are deferred. With best=True, one of them fails dnf's whole run."""
from typing import Dict, Iterator, List, NamedTuple, Set

import dnf


class Tie(NamedTuple):
    """The package cannot move if all of the others are deferred."""
    name: str
    others: Set[str]


def names(query: dnf.query.Query) -> Set[str]:
    return {package.name for package in query}


def follows(requirement: str, providers: dnf.query.Query) -> bool:
    """Whether it asks for at least the version that is installed, so that the next release will ask for the next."""
    bound = requirement.partition(" >= ")[2]
    version = bound.rpartition(":")[2].partition("-")[0]
    return any(provider.version == version for provider in providers)


def installed_ties(base: dnf.Base) -> Iterator[Tie]:
    installed = base.sack.query().installed().apply()
    newest = base.sack.query().upgrades().latest().apply()
    replaced = names(newest) - names(installed.filter(provides=base.conf.installonlypkgs))

    for package in installed:
        for requirement in package.requires:
            # These show a tie before the release that would fail the run.
            if " >= " in str(requirement) and follows(str(requirement), installed.filter(provides=requirement)):
                yield Tie(package.name, names(installed.filter(provides=requirement)))
            if " = " not in str(requirement):
                continue

            providers = names(installed.filter(provides=requirement))
            yield Tie(package.name, providers)

            # An upgrade would take away what the package needs.
            if providers <= replaced and not newest.filter(provides=requirement):
                yield from (Tie(provider, {package.name}) for provider in providers)


def coming_ties(base: dnf.Base) -> Iterator[Tie]:
    """Upgrades that need something which is not installed yet."""
    everything = base.sack.query().apply()
    missing: Dict[str, Set[str]] = {}

    for package in everything.upgrades().latest():
        for requirement in package.requires:
            text = str(requirement)
            if text not in missing:
                providers = everything.filter(provides=requirement)
                missing[text] = set() if providers.installed() else names(providers)
            yield Tie(package.name, missing[text])


def find_ties(base: dnf.Base, globs: List[str]) -> List[str]:
    ties = [tie for tie in (*installed_ties(base), *coming_ties(base)) if tie.others]
    gated = names(base.sack.query().filter(name__glob=globs))
    deferred = set(gated)

    # A package that is tied is deferred too, which can tie further ones.
    while True:
        tied = {tie.name for tie in ties if tie.others <= deferred}
        if tied <= deferred:
            return sorted(deferred - gated)
        deferred |= tied
