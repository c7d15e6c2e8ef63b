"""Usage: python3 way_back.py VERB apt|dnf <REQUEST

The part of the way back that speaks to dpkg and rpm. way-back-helper.h has the verbs and their members.
"""
import sys
from functools import partial

from back_restore import check, restore
from back_save import save
from back_system import System
from protocol import Failure, Message, serve, Verbs


def open_system(manager: str) -> System:
    try:
        if manager == "apt":
            from back_dpkg import Dpkg
            return Dpkg()

        from back_rpm import Rpm
        return Rpm()
    except ImportError as error:
        raise Failure(f"the way back needs the package python3-{manager}, and {sys.executable} says \"{error}\"")


def list_installed(system: System, request: Message) -> Message:
    return {"installed": [{"name": package.name, "version": package.version} for package in system.installed]}


def load() -> Verbs:
    system = open_system(sys.argv[2])
    verbs = {"list": list_installed, "save": save, "check": check, "restore": restore}
    return {name: partial(verb, system) for name, verb in verbs.items()}


serve(load)
