"""The last release, built from the git history, for the tests of an upgrade."""
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from .common import cached, LabError, run, SOURCE

COMMIT = "408c60c6e2440f74d99d4365e399ef2284ddf122"
CFLAGS = "-O0"


@contextmanager
def unpacked() -> Iterator[Path]:
    """The release's sources, in a temporary folder."""
    if run("git", "-C", SOURCE, "cat-file", "-e", f"{COMMIT}^{{commit}}", check=False).returncode != 0:
        raise LabError(f"The last release, commit {COMMIT[:7]}, is not in {SOURCE}. These tests need a git clone with "
                       "its history. In a shallow clone, run:\ngit fetch --unshallow")

    with tempfile.TemporaryDirectory(prefix="gpu-lockstep-release.") as folder:
        archive = Path(folder, "release.tar")
        run("git", "-C", SOURCE, "archive", "--prefix=release/", f"--output={archive}", COMMIT)
        run("tar", "-C", folder, "-xf", archive)
        yield Path(folder, "release")


def daemon() -> Path:
    """The release's daemon with the stand-in worker, for a Rig."""
    def build(folder: Path) -> None:
        with unpacked() as tree:
            run("autoreconf", "--install", cwd=tree, timeout=600)
            run("./configure", "--quiet", f"CFLAGS={CFLAGS}", cwd=tree, timeout=600)
            run("make", "kernel.inc", "dkms-override.inc", cwd=tree)
            run("make", f"-j{os.cpu_count()}", "tests/cluster/standin-daemon", cwd=tree, timeout=1200)
            shutil.copy(tree / "tests/cluster/standin-daemon", folder)

    return cached("release-daemon", [COMMIT, CFLAGS], build) / "standin-daemon"


def package(kind: str = "deb") -> Path:
    """The release's .deb or .rpm."""
    def build(folder: Path) -> None:
        with unpacked() as tree:
            run(tree / "tools/package", kind, timeout=1800)
            (built,) = tree.glob(f"build/packages/gpu-lockstep*.{kind}")
            shutil.copy(built, folder / f"gpu-lockstep.{kind}")

    return cached(f"release-{kind}", [COMMIT], build) / f"gpu-lockstep.{kind}"
