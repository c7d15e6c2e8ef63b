"""Which dnf this host uses."""
import os
import shutil


def uses_dnf5() -> bool:
    """Both may be installed, and the command dnf is a link to the one in use."""
    program = shutil.which("dnf") or "dnf5"
    return os.path.basename(os.path.realpath(program)) == "dnf5"
