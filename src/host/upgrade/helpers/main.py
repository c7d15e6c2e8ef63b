"""Usage: python3 main.py VERB apt|dnf <REQUEST"""
import sys

from dnf_release import uses_dnf5
from protocol import missing_package, serve, Verbs


def load_apt() -> Verbs:
    try:
        from apt_verbs import VERBS
    except ImportError as error:
        raise missing_package("the gate", "python3-apt", error)
    return VERBS


def load_dnf4() -> Verbs:
    from dnf4_library import Dnf4
    from dnf_verbs import verbs_for
    return verbs_for(Dnf4)


def load_dnf5() -> Verbs:
    from dnf5_library import Dnf5
    from dnf_verbs import verbs_for
    return verbs_for(Dnf5)


def load_dnf() -> Verbs:
    if not uses_dnf5():
        try:
            return load_dnf4()
        except ImportError as error:
            raise missing_package("the gate", "python3-dnf", error)

    try:
        return load_dnf5()
    except ImportError as error:
        failure = missing_package("the gate", "python3-rpm" if error.name == "rpm" else "python3-libdnf5", error)

    # dnf 4's library works on such a host too, though dnf 5's history does not list what it installs.
    try:
        return load_dnf4()
    except ImportError:
        raise failure


serve(load_apt if sys.argv[2] == "apt" else load_dnf)
