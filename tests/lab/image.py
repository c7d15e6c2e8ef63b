"""The guest's disk, kernel and headers."""
import platform
from pathlib import Path

from .common import cached, progress, run, SUDO

RECIPE = Path(__file__).with_name("build-image")


class Image:
    def __init__(self) -> None:
        # The machine's own release, so that packages built here install there.
        self.suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
        self.folder = cached("image", [RECIPE, self.suite], self._build)
        self.release = (self.folder / "release").read_text().strip()
        self.headers = self.folder / f"usr/src/linux-headers-{self.release}"

    def _build(self, folder: Path) -> None:
        progress(f"installing Debian {self.suite} into it, which takes a few minutes")
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        run(*SUDO, RECIPE, self.suite, folder, timeout=2400)
