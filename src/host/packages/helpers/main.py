"""Usage: python3 main.py VERB apt|dnf <REQUEST"""
import sys

from protocol import Failure, serve, Verbs


def load() -> Verbs:
    manager = sys.argv[2]
    try:
        if manager == "apt":
            from apt_verbs import VERBS
        else:
            from dnf_verbs import VERBS
    except ImportError as error:
        raise Failure(f"the gate needs the package python3-{manager}, and {sys.executable} says \"{error}\"")
    return VERBS


serve(load)
