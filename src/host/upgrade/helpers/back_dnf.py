"""The way back on a host with dnf 4 or dnf 5."""
from pathlib import Path
from typing import List, Optional

import dnf4_locks
import dnf5_locks
from back_rpm import Rpm
from back_system import attempt, Package
from dnf_release import uses_dnf5

CACHE = "/var/cache/gpu-lockstep/dnf"


class DnfRpm(Rpm):
    def download(self, packages: List[Package], folder: Path) -> None:
        labels = [package.label for package in packages]

        # With the survey's own lists, which have to stay as they were when the upgrade was simulated.
        options = ["--assumeyes", f"--setopt=cachedir={CACHE}", "--setopt=*.metadata_expire=never"]

        # dnf 5's reinstall would take a lock, and keep the administrator's commands waiting.
        if uses_dnf5():
            attempt("dnf5", *options, f"--setopt=system_cachedir={CACHE}", "--setopt=disable_excludes=*",
                    "--setopt=skip_unavailable=true", "download", f"--destdir={folder}", *labels)
        else:
            attempt("dnf", *options, "--setopt=disable_excludes=all,*", "--setopt=keepcache=true",
                    f"--setopt=destdir={folder}", "reinstall", "--downloadonly", *labels)

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        if version == package.version:
            return False
        if dnf4_locks.forbids(package.name, version):
            return True
        return dnf5_locks.forbids(package.name, version, self.tag(package, "ARCH"))
