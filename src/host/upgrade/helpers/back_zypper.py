"""The way back on a host with zypper."""
from pathlib import Path
from typing import List, Optional

from back_rpm import Rpm
from back_system import attempt, Package
from zypp_locks import is_locked, TAGS


class ZypperRpm(Rpm):
    def download(self, packages: List[Package], folder: Path) -> None:
        requests = [f"{package.name}.{self.tag(package, 'ARCH')}={package.version}" for package in packages]

        # With a lock and a cache of its own, since the administrator's zypper fails while the real lock is held. It
        # still fetches the lists that its cache lacks, but refreshes no service, which would rewrite the repositories.
        attempt("env", f"ZYPP_LOCKFILE_ROOT={folder}", "zypper", "--non-interactive", "--no-refresh", "--no-cd",
                "--ignore-unknown", "--disable-system-resolvables", f"--cache-dir={folder}",
                "download", "--all-matches", *requests)

    def is_held(self, package: Package, version: Optional[str]) -> bool:
        attributes = {attribute: self.tag(package, tag) for attribute, tag in TAGS.items()}

        if version == package.version:
            return False
        if is_locked(attributes, package.version, is_installed=True):
            return True
        return version is not None and is_locked(attributes, version, is_installed=False)
