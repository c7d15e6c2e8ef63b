"""The gate's questions to dnf."""
from contextlib import closing
from functools import partial
from typing import Callable

from dnf_library import Library
from dnf_plan import by_version, pairs, Plan
from dnf_ties import find_ties
from protocol import check_same, DRIVER_VERSION, encode_plan, Failure, Message, Verbs
from rpm_versions import compare

# Takes the request, and whether to refresh the lists.
Opener = Callable[[Message, bool], Library]


def offers(open_library: Opener, request: Message) -> Message:
    with closing(open_library(request, True)) as library:
        if library.ignores_excludes():
            raise Failure("disable_excludes is set in dnf's configuration, so dnf-automatic ignores the gate")

        names = request["names"]
        installed = dict(sorted(pairs(library.installed(names)), key=lambda pair: by_version(pair[1])))
        available = sorted(pairs(library.available(names)), key=lambda pair: (pair[0], by_version(pair[1])))
        automatic = pairs(library.upgrades(names, request["security_only"]))
        found = []

        for name, version in reversed(available):
            order = compare(version, installed[name]) if name in installed else None
            if order == 0 or not DRIVER_VERSION.search(version):
                continue

            found.append({
                "name": name,
                "version": version,
                "older": order is not None and order < 0,
                "automatic": order is None or order < 0 or (name, version) in automatic,
            })
        return {"offers": found, "tied": find_ties(library, request["deferred"])}


def resolve(open_library: Opener, request: Message) -> Message:
    with closing(open_library(request, False)) as library:
        plan = Plan(library, request)
        return encode_plan(plan.changes(), plan.requests())


def download(open_library: Opener, request: Message) -> Message:
    with closing(open_library(request, False)) as library:
        check_same(Plan(library, request).changes(), request)
        return {"files": sorted(library.fetch())}


def install(open_library: Opener, request: Message) -> Message:
    with closing(open_library(request, False)) as library:
        changes = Plan(library, request).changes()

        # It is installed already, by a run that has left no result.
        if not changes:
            return {}

        check_same(changes, request)
        library.fetch()
        library.commit(request["marker"])
        return {}


def rehearse(open_library: Opener, request: Message) -> Message:
    """Resolves what dnf-automatic's next run would."""
    # An empty value would clear the administrator's list.
    if request["deferred"]:
        request["settings"].append("excludepkgs=" + ",".join(request["deferred"]))

    with closing(open_library(request, False)) as library:
        library.resolve_all_upgrades(request["security_only"])
        return {}


def verbs_for(open_library: Opener) -> Verbs:
    verbs = {"offers": offers, "resolve": resolve, "download": download, "install": install, "rehearse": rehearse}
    return {name: partial(verb, open_library) for name, verb in verbs.items()}
