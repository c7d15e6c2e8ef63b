"""What the helpers share. They have to run on Python 3.6, which is RHEL 8's and SLES 15's.

A helper takes a verb as its argument and one JSON object on standard input, and prints one JSON object. helper.h has
the members. Each reply names its outcome. A verb that changes packages takes the package manager's lock before it
reads what is installed, and makes the request's marker before the first change.

A package is asked for as one of:

    NAME                the newest version that the automatic tool would take
    NAME=VERSION        that version
    OLD>NAME[=VERSION]  the same, in place of the installed package OLD
    -NAME=VERSION       its removal
"""
import fnmatch
import json
import os
import re
import signal
import sys
import traceback
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional

Message = Dict[str, Any]
Verbs = Dict[str, Callable[[Message], Message]]

DRIVER_VERSION = re.compile(r"(^|[:+~-])[1-9][0-9]{2,}\.[0-9]")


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


def missing_package(user: str, package: str, error: ImportError) -> Failure:
    return Failure(f'{user} needs the package {package}, and {sys.executable} says "{error}"')


def parse_wish(text: str, optional: bool) -> Wish:
    replaces, _, wanted = text.rpartition(">")
    name, _, version = wanted.partition("=")
    return Wish(name.lstrip("-"), version or None, replaces or None, name.startswith("-"), optional)


def wishes_of(request: Message) -> List[Wish]:
    required = [parse_wish(text, optional=False) for text in request["required"]]
    optional = [parse_wish(text, optional=True) for text in request["optional"]]
    return required + optional


def pins_of(request: Message) -> Dict[str, str]:
    """For each of these names, the only version that may be installed."""
    pins = dict(text.split("=", 1) for text in request["pins"])
    for wish in wishes_of(request):
        if wish.version and not wish.remove:
            pins[wish.name] = wish.version
    return pins


def has_name(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def encode_plan(changes: Iterable[Change], requests: Iterable[str]) -> Message:
    return {
        "changes": [{"name": name, "from": old, "to": new} for name, old, new in sorted(set(changes), key=str)],
        "requests": sorted(set(requests)),
    }


def check_same(changes: Iterable[Change], request: Message) -> None:
    surveyed = {(change["name"], change["to"]) for change in request["changes"]}
    different = surveyed ^ {(change.name, change.new) for change in changes}
    if different:
        names = ", ".join(sorted({name for name, _ in different}))
        raise Failure(f"it is no longer the upgrade that was simulated, and differs in {names}")


def leave_marker(path: str) -> None:
    open(path, "a").close()


def answer(load: Callable[[], Verbs], request: Message) -> Message:
    try:
        return {"outcome": "done", **load()[sys.argv[1]](request)}
    except Failure as failure:
        return {"outcome": failure.outcome, "error": " ".join(str(failure).split()).rstrip(".")}
    except Exception as error:
        traceback.print_exc()
        return {"outcome": "failed", "error": " ".join(str(error).split()).rstrip(".") or repr(error)}


def serve(load: Callable[[], Verbs]) -> None:
    request = json.loads(sys.stdin.buffer.read().decode())

    # The libraries, their plugins and the packages' scripts all print, so the reply gets a descriptor of its own.
    reply = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    if request["log"]:
        os.dup2(os.open(request["log"], os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    # Python ignores it, and the packages' scripts would inherit that.
    if sys.argv[1] == "install":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    with reply:
        json.dump(answer(load, request), reply)
