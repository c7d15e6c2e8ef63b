"""Repositories with more in them than the driver, and a probe for a mismatch."""
import shutil
import threading
from pathlib import Path
from typing import Callable

from .common import run, write
from .driver import index_debs, make_deb, make_rpm, NEW, our_package, standin_packages
from .guest import Guest
from .image import Image

NEW_KERNEL = "9.9.0-1-cloud-amd64"


def repack(package: Path, out: Path, change: Callable[[Path], None]) -> Path:
    tree = out / "tree"
    out.mkdir(parents=True, exist_ok=True)
    run("dpkg-deb", "--raw-extract", package, tree)
    change(tree)
    run("dpkg-deb", "--root-owner-group", "--build", tree, out / package.name)
    shutil.rmtree(tree)
    return out / package.name


def with_fields(fields: str) -> Callable[[Path], None]:
    def change(tree: Path) -> None:
        write(tree / "DEBIAN/control", (tree / "DEBIAN/control").read_text().rstrip() + f"\n{fields}\n")
    return change


def newer_package(work: Path) -> Path:
    """Our .deb, with a higher version."""
    def add_epoch(tree: Path) -> None:
        control = tree / "DEBIAN/control"
        control.write_text(control.read_text().replace("\nVersion: ", "\nVersion: 1:"))

    return repack(our_package("deb"), work, add_epoch)


def deb_repositories(work: Path) -> Path:
    out, standin = work / "out", standin_packages(Image())
    libraries = standin / f"deb/{NEW}/libnvidia-compute.deb"

    for version in ("1", "2"):
        make_deb(work / version, out / f"unrelated-{version}", "unrelated", version)

    # A new kernel, and no module for it.
    make_deb(work / "kernel", out / "kernel", f"linux-image-{NEW_KERNEL}", "9.9.0")
    make_deb(work / "meta", work, "linux-image-cloud-amd64", "9.9.0")
    repack(work / "linux-image-cloud-amd64.deb", out / "kernel", with_fields(f"Depends: linux-image-{NEW_KERNEL}"))

    # The new libraries, whose module has not been uploaded yet.
    repack(libraries, out / "half", with_fields(f"Depends: linux-modules-nvidia (= {NEW}-1)"))

    def spoil_the_source(tree: Path) -> None:
        write(tree / f"usr/src/nvidia-{NEW}/nvidia.c", "#error this kernel is not supported\n")
        with_fields("Conflicts: linux-modules-nvidia")(tree)

    repack(libraries, out / "unbuildable", with_fields("Depends: nvidia-dkms"))
    repack(standin / f"dkms/{NEW}/nvidia-dkms.deb", out / "unbuildable", spoil_the_source)

    shutil.copytree(standin / f"deb/{NEW}", out / "foreign")
    for folder in out.iterdir():
        index_debs(folder, "Elsewhere" if folder.name == "foreign" else "Lab")
    return out


def rpm_repositories(work: Path) -> Path:
    out = work / "out"
    for name, old, new in (("unrelated", "1", "2"), ("kernel-core", "6.1.0", "9.9.0")):
        make_rpm(work, out / "installed", name, old, [])
        make_rpm(work, out / name, name, new, [])
        run("createrepo_c", out / name)
    return out


class Probe:
    """Starts a GPU process every second whenever the host takes work."""

    def __init__(self, guest: Guest, takes_work: Callable[[], bool]) -> None:
        self.guest, self.takes_work = guest, takes_work
        self.outputs: list[str] = []
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.work)

    def work(self) -> None:
        while not self.done.wait(1):
            if self.takes_work():
                self.outputs.append(self.guest.run("nvidia-smi", check=False).stdout.strip())

    def failures(self) -> set[str]:
        return {output for output in self.outputs if not output.startswith("GPU 0")}

    def saw(self, version: str) -> bool:
        return any(f"on driver {version}" in output for output in self.outputs)

    def __enter__(self) -> "Probe":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.thread.join()
