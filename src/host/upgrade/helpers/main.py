"""Usage: python3 main.py VERB apt|dnf|dnf5|zypper <REQUEST

The helper's only entry. helper.h describes the protocol, with its verbs and their members. All modules have to run on
Python 3.6, which is RHEL 8's and SLES 15's. A host has only its own package manager's libraries, so a module that needs
one is imported when it is asked for.
"""
import json
import os
import signal
import sys
import traceback
from functools import partial
from typing import Callable

import way_back
from locks import LOCKS
from protocol import Failure, Message

# The package that has each library.
PACKAGES = {"apt_pkg": "python3-apt", "dnf": "python3-dnf", "libdnf5": "python3-libdnf5", "rpm": "python3-rpm"}


def open_system(manager: str, request: Message) -> way_back.System:
    if manager == "apt":
        from dpkg_system import Dpkg
        return Dpkg()

    from rpm_system import DnfRpm, ZypperRpm
    if manager == "zypper":
        return ZypperRpm()
    return DnfRpm(manager, request["cache"])


def load(verb: str, manager: str, request: Message) -> Callable[[Message], Message]:
    # Before anything is read, so that the plan still holds when it is carried out.
    if request["marker"]:
        LOCKS[manager]()

    if verb in way_back.VERBS:
        return partial(way_back.VERBS[verb], open_system(manager, request))
    if manager == "apt":
        import apt_gate
        return apt_gate.VERBS[verb]

    import dnf_gate
    if manager == "dnf5":
        from dnf5_library import Dnf5
        return partial(dnf_gate.answer, Dnf5, verb)

    from dnf4_library import Dnf4
    return partial(dnf_gate.answer, Dnf4, verb)


def run(verb: str, manager: str, request: Message) -> Message:
    try:
        function = load(verb, manager, request)
    except ImportError as error:
        user = "the way back" if verb in way_back.VERBS else "the gate"
        package = PACKAGES.get(str(error.name), f"that has {error.name}")
        raise Failure(f'{user} needs the package {package}, and {sys.executable} says "{error}"')
    return function(request)


def answer(verb: str, manager: str, request: Message) -> Message:
    try:
        return {"outcome": "done", **run(verb, manager, request)}
    except Failure as failure:
        return {"outcome": failure.outcome, "error": " ".join(str(failure).split()).rstrip(".")}
    except Exception as error:
        traceback.print_exc()
        return {"outcome": "failed", "error": " ".join(str(error).split()).rstrip(".") or repr(error)}


def main(verb: str, manager: str) -> None:
    request = json.loads(sys.stdin.buffer.read().decode())

    # The libraries, their plugins and the packages' scripts all print, so the reply gets a descriptor of its own.
    reply = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    if request["log"]:
        os.dup2(os.open(request["log"], os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    # Python ignores it, and the packages' scripts would inherit that.
    if verb == "install":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    with reply:
        json.dump(answer(verb, manager, request), reply)


main(*sys.argv[1:])
