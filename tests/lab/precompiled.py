"""Ubuntu's precompiled shape for a guest of uefi.py: a new driver whose module exists only for a new kernel.

GRUB prefers Debian's cloud kernel to the other one in the image. So the host starts on the other one, and the cloud
kernel's files come back as the new kernel's packages."""
import copy
import tempfile
from pathlib import Path

from . import ubuntu
from .common import cached, run, write
from .dkms import GuestContents, MODULES
from .driver import build_modules, NEW, OLD, STANDIN, UVM_MAJORS
from .image import Image
from .packages import Files, files_in
from .programs import unpack_debs
from .suite import SUITE

# As a kernel's package does: they build the initramfs, and generate GRUB's menu.
RUN_HOOKS = """set -e
export DEB_MAINT_PARAMS="$*"
depmod {release}
run-parts --exit-on-error --arg={release} --arg=/boot/vmlinuz-{release} /etc/kernel/postinst.d"""


def kernels_of(image: Image) -> tuple[ubuntu.Kernel, ubuntu.Kernel]:
    """The old and the new one."""
    return (ubuntu.Kernel("6.8.0-100.100", own_release=image.release.replace("-cloud", "")),
            ubuntu.Kernel("6.8.0-101.101", own_release=image.release))


def with_headers_for(image: Image, release: str) -> Image:
    """The image has only the cloud kernel's, and those that all kernels share."""
    def build(folder: Path) -> None:
        security = image.sources(f"{SUITE}-security").replace(f" {SUITE}-", f"-security {SUITE}-")
        tree = unpack_debs(folder, [f"linux-headers-{release}"], image.sources(SUITE) + security)

        # Where its links and its Makefile look for the shared parts.
        (folder / "usr/src").mkdir(parents=True)
        headers = (tree / f"usr/src/linux-headers-{release}").rename(folder / f"usr/src/linux-headers-{release}")
        (folder / "usr/lib").symlink_to(image.folder / "usr/lib")
        write(headers / "Makefile", (image.headers / "Makefile").read_text())

    other = copy.copy(image)
    other.headers = cached("headers", [release, str(image.folder)], build) / f"usr/src/linux-headers-{release}"
    return other


class BootableContents(GuestContents):
    def __init__(self, image: Image) -> None:
        self.image = image

    def modules(self, version: str, release: str, is_open: bool) -> dict[str, bytes]:
        """The GPU's module has to fit the kernel too, so it comes with the driver's."""
        names = [*MODULES, "lab-gpu"]
        image = self.image if release == self.image.release else with_headers_for(self.image, release)

        with tempfile.TemporaryDirectory() as folder:
            build_modules(image, Path(folder), names, f"-DDRIVER_VERSION='\"{version}\"' -DUVM_MAJOR={UVM_MAJORS[OLD]}")
            return {name: Path(folder, f"{name}.ko").read_bytes() for name in names}

    def kernel(self, release: str) -> Files:
        if release != self.image.release:
            return super().kernel(release)

        with tempfile.TemporaryDirectory() as work:
            (modules := Path(work, "usr/lib/modules")).mkdir(parents=True)
            run("debugfs", "-R", f"rdump /usr/lib/modules/{release} {modules}", self.image.folder / "disk")

            # The links lead to the headers, and depmod writes the other lists.
            files = {name: content for name, content in files_in(Path(work)).items()
                     if ".ko" in name or name.endswith((".order", ".builtin", ".builtin.modinfo"))}

        return {**files, f"boot/vmlinuz-{release}": (self.image.folder / "vmlinuz").read_bytes(),
                f"boot/config-{release}": (self.image.headers / ".config").read_bytes()}

    def kernel_scripts(self, release: str) -> dict[str, str]:
        return {"postinst": RUN_HOOKS.format(release=release)}


def precompiled_repositories(image: Image) -> Path:
    """The archive before and after, in the folders "old" and "new"."""
    def build(folder: Path) -> None:
        old, new = kernels_of(image)
        contents = BootableContents(image)

        # Debian's own package of the old kernel stays.
        before = ubuntu.archive(ubuntu.Driver(OLD), old, contents).without(
            f"linux-image-{old.release}", "linux-image-unsigned", f"linux-modules-{old.release}", "linux-headers")
        after = ubuntu.archive(ubuntu.Driver(NEW), new, contents).without("linux-image-unsigned", "linux-headers")

        with tempfile.TemporaryDirectory(dir=folder) as pool:
            before.fill(folder / "old", Path(pool))
            after.fill(folder / "new", Path(pool))

    names = ("precompiled.py", "contents.py", "dkms.py", "driver.py", "packages.py", "ubuntu.py")
    recipe = [Path(__file__).with_name(name) for name in names]
    return cached("precompiled", [*recipe, *sorted(STANDIN.iterdir()), image.release], build)
