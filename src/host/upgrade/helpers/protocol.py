"""What all of the helper's modules share: its outcomes, and the parts of a request.

A package is asked for as one of:

    NAME                the newest version that the automatic tool would take
    NAME=VERSION        that version
    OLD>NAME[=VERSION]  the same, in place of the installed package OLD
    -NAME=VERSION       its removal; if that is optional, only once nothing uses it
"""
import fnmatch
import re
from typing import Any, Dict, Iterable, List, NamedTuple, Optional

Message = Dict[str, Any]

# Only the upstream version counts: a kernel's 6.8.0-100.100 is none.
DRIVER_VERSION = re.compile(r"^([0-9]+:)?[1-9][0-9]{2,}\.[0-9]")


class Failure(Exception):
    """Its text is a clause for the operator."""
    outcome = "refused"


class Locked(Failure):
    outcome = "locked"


class InstallFailure(Failure):
    """Packages may be half changed."""
    outcome = "failed"


class Wish(NamedTuple):
    name: str
    version: Optional[str]
    replaces: Optional[str]
    remove: bool
    optional: bool


class Change(NamedTuple):
    name: str
    old: Optional[str]
    new: Optional[str]


class ModulePackage(NamedTuple):
    name: str
    version: str
    kernels: List[str]


def unknown_origin(name: str, version: str, origin: str) -> Failure:
    return Failure(f"no repository is known to be the origin of the installed {name}. {origin} has version {version}. "
                   "Restore the driver's repository, or install that version yourself to change the origin")


def parse_wish(text: str, optional: bool) -> Wish:
    replaces, _, wanted = text.rpartition(">")
    name, _, version = wanted.partition("=")
    return Wish(name.lstrip("-"), version or None, replaces or None, name.startswith("-"), optional)


def wishes_of(request: Message) -> List[Wish]:
    required = [parse_wish(text, optional=False) for text in request["wishes"]["required"]]
    optional = [parse_wish(text, optional=True) for text in request["wishes"]["optional"]]
    return required + optional


def pins_of(request: Message) -> Dict[str, str]:
    """For each of these names, the only version that may be installed."""
    pins = dict(text.split("=", 1) for text in request["wishes"]["pins"])
    for wish in wishes_of(request):
        if wish.version and not wish.remove:
            pins[wish.name] = wish.version
    return pins


def has_name(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def encode_plan(changes: Iterable[Change], requests: Iterable[str], modules: Iterable[ModulePackage]) -> Message:
    return {
        "changes": [{"name": name, "from": old, "to": new} for name, old, new in sorted(set(changes), key=str)],
        "requests": sorted(set(requests)),
        "modules": [module._asdict() for module in modules],
    }


def check_same(changes: Iterable[Change], request: Message) -> None:
    surveyed = {(change["name"], change["to"]) for change in request["changes"]}
    different = surveyed ^ {(change.name, change.new) for change in changes}
    if different:
        names = ", ".join(sorted({name for name, _ in different}))
        raise Failure(f"it is no longer the upgrade that was simulated, and differs in {names}")


def leave_marker(path: str) -> None:
    open(path, "a").close()
