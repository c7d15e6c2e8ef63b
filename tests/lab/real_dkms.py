"""Debian's real packages for a guest, with the real DKMS package. Its build copies what real_driver.py has compiled."""
import shutil
from pathlib import Path

from .common import cached, run
from .driver import index_debs
from .guest import Guest
from .image import Image
from .programs import unpack_debs
from .real_driver import real_packages
from .suite import SUITE

MAKE = Path(__file__).with_name("wrappers") / "make"


def build(image: Image, compiled: Path, folder: Path) -> None:
    packages = {path.stem.partition("_")[0]: path for path in compiled.glob("*.deb")}
    version = run("dpkg-deb", "--field", packages["libcuda1"], "Version").stdout.strip()
    work = folder / "work"

    unpack_debs(work, [f"nvidia-kernel-dkms={version}"], image.sources(SUITE, f"{SUITE}-backports"))
    packages["nvidia-kernel-dkms"] = next(work.glob("*.deb"))

    (modules := folder / "modules").mkdir()
    run("dpkg-deb", "--extract", packages.pop("nvidia-kernel-prebuilt"), work / "prebuilt", timeout=600)
    for module in (work / "prebuilt").rglob("*.ko"):
        module.rename(modules / module.name.replace("-current", ""))

    # Only the compression changes. In emulation, xz would take minutes each time that a package is read.
    (repository := folder / "repository").mkdir()
    for name, package in packages.items():
        run("dpkg-deb", "--raw-extract", package, work / name, timeout=600)
        run("dpkg-deb", "--root-owner-group", "-Znone", "--build", work / name, repository, timeout=600)
    index_debs(repository)
    shutil.rmtree(work)


def dkms_payload(image: Image) -> tuple[list[str], dict[str, Path]]:
    """The two versions, the older first, and what a guest needs of them."""
    versions, payload = [], {"make": MAKE}

    for compiled in real_packages(image):
        versions.append(version := (compiled / "version").read_text())
        folder = cached("nvidia-dkms", [Path(__file__), compiled.name], lambda folder: build(image, compiled, folder))
        payload[version] = folder
    return versions, payload


def replace_make(guest: Guest) -> None:
    guest.run("mv /usr/bin/make /usr/bin/make.real; cp /lab/make /usr/bin")
