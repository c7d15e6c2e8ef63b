"""Usage: python3 way_back.py VERB apt|dnf|zypper <REQUEST

The part of the way back that speaks to dpkg and rpm. way-back-helper.h has the verbs and their members.
"""
import sys
from functools import partial

from back_restore import check, restore
from back_save import save
from back_system import System
from locks import lock_dnf, lock_dpkg
from protocol import Message, missing_package, serve, Verbs


def open_system(manager: str) -> System:
    try:
        if manager == "apt":
            from back_dpkg import Dpkg
            return Dpkg()
        if manager == "zypper":
            from back_zypper import ZypperRpm
            return ZypperRpm()

        from back_dnf import DnfRpm
        return DnfRpm()
    except ImportError as error:
        raise missing_package("the way back", "python3-apt" if manager == "apt" else "python3-rpm", error)


def list_installed(system: System, request: Message) -> Message:
    return {"installed": [{"name": package.name, "version": package.version} for package in system.installed]}


def lock(manager: str) -> None:
    """Our caller holds zypper's."""
    if manager == "apt":
        lock_dpkg()
    elif manager == "dnf":
        lock_dnf()


def load() -> Verbs:
    verb, manager = sys.argv[1:]
    if verb == "restore":
        lock(manager)

    system = open_system(manager)
    verbs = {"list": list_installed, "save": save, "check": check, "restore": restore}
    return {name: partial(function, system) for name, function in verbs.items()}


serve(load)
