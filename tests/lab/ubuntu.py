"""Ubuntu's packages of the driver and the kernel: their names, versions, sources, relations and scripts."""
from typing import NamedTuple

from .contents import Contents, SCRATCH
from .packages import Deb, Files, Repository

REVISION = "0ubuntu0.24.04.2"
# The last upload of a branch keeps its upstream version.
TRANSITIONAL_REVISION = "0ubuntu1.24.04.1"
SOURCES = ["nvidia-graphics-drivers-*", "fabric-manager-*"]
DEVELOPERS = "Ubuntu Core Developers <ubuntu-devel-discuss@lists.ubuntu.example>"
KERNEL_TEAM = "Canonical Kernel Team <kernel-team@lists.ubuntu.example>"
# What unattended-upgrades takes by default.
ALLOWED_ORIGINS = 'Unattended-Upgrade::Allowed-Origins { "Ubuntu:noble"; "Ubuntu:noble-security"; };\n'

# Nothing starts it again, and an upgrade that only changes the revision stops it too.
STOP_PERSISTENCED = "[ ! -d /run/systemd/system ] || systemctl stop nvidia-persistenced.service || true"


class Driver(NamedTuple):
    version: str
    server: bool = False
    is_open: bool = False
    revision: str = REVISION

    @property
    def series(self) -> str:
        """Such as 570-server. Both flavours share the packages that end in it."""
        return branch_of(self.version) + ("-server" if self.server else "")

    @property
    def flavour(self) -> str:
        """Such as 570-server-open."""
        return self.series + ("-open" if self.is_open else "")

    def any_revision(self, name: str) -> str:
        return f"{name} (<= {self.version}-1), {name} (>= {self.version})"

    def deb(self, name: str, fields: str = "", files: Files = {}, **scripts: str) -> Deb:
        return Deb(name, f"{self.version}-{self.revision}", f"nvidia-graphics-drivers-{self.series}", fields, files,
                   scripts, DEVELOPERS)


class Kernel(NamedTuple):
    version: str  # such as 6.8.0-100.100
    flavour: str = "generic"
    rebuild: str = ""  # such as +1: the modules were built again, for a new driver
    own_release: str = ""  # of a real kernel that stands in for it

    @property
    def release(self) -> str:
        return self.own_release or f"{self.version.rpartition('.')[0]}-{self.flavour}"


def branch_of(version: str) -> str:
    return version.split(".")[0]


def only_one(virtual: str, provides: str = "") -> str:
    """Every branch and flavour has these, which keeps two of them from being installed together."""
    return f"Provides: {virtual}{provides}\nConflicts: {virtual}\nReplaces: {virtual}"


def flavour_debs(driver: Driver, contents: Contents) -> list[Deb]:
    series, flavour = driver.series, driver.flavour
    same = f"(= {driver.version}-{driver.revision})"
    source = contents.source(driver.version, driver.is_open)
    conf = {name: source.pop(name) for name in list(source) if name.endswith("/dkms.conf")}

    return [
        driver.deb(f"nvidia-driver-{flavour}",
                   f"Depends: libnvidia-compute-{series} {same}, nvidia-compute-utils-{series} {same}, "
                   f"nvidia-kernel-source-{flavour} {same}, {driver.any_revision(f'nvidia-dkms-{flavour}')}"),
        driver.deb(f"nvidia-kernel-source-{flavour}", only_one("nvidia-kernel-source"), source),
        driver.deb(f"nvidia-dkms-{flavour}",
                   f"Depends: nvidia-kernel-source-{flavour} {same}, "
                   f"{driver.any_revision(f'nvidia-kernel-common-{series}')}\n{only_one('nvidia-dkms-kernel')}",
                   conf, **contents.dkms_scripts(driver.version)),
    ]


def driver_debs(driver: Driver, contents: Contents = SCRATCH) -> list[Deb]:
    """Both flavours, which one source builds."""
    series, version = driver.series, driver.version
    common = f"nvidia-kernel-common-{series}-{version}"
    firmware = f"nvidia-firmware-{series}-{version}"

    debs = [
        *flavour_debs(driver._replace(is_open=False), contents),
        *flavour_debs(driver._replace(is_open=True), contents),
        driver.deb(f"libnvidia-compute-{series}", f"Depends: {common}\n{only_one('libnvidia-compute')}",
                   contents.libraries(version), postinst="ldconfig", postrm="ldconfig"),
        driver.deb(f"nvidia-compute-utils-{series}",
                   f"Depends: libnvidia-compute-{series}\n{only_one('nvidia-compute-utils')}", prerm=STOP_PERSISTENCED),
        driver.deb(f"nvidia-kernel-common-{series}",
                   f"Depends: {firmware}\n{only_one('nvidia-kernel-common', f', {common}')}"),
        driver.deb(firmware, files={f"usr/lib/firmware/nvidia/{version}/gsp_ga10x.bin": b""}),
    ]
    if driver.server:
        branch = branch_of(version)
        fabric = driver.deb(f"nvidia-fabricmanager-{branch}", f"Depends: {common}")
        debs.append(fabric._replace(source=f"fabric-manager-{branch}"))
    return debs


def transitional_debs(last: Driver, successor: Driver) -> list[Deb]:
    """The end of a branch: empty packages that depend on those of the next one."""
    last = last._replace(revision=TRANSITIONAL_REVISION)
    names = [deb.name for deb in driver_debs(last) if not deb.name.startswith("nvidia-firmware")]
    old, new = branch_of(last.version), branch_of(successor.version)
    return [last.deb(name, f"Section: non-free/oldlibs\nDepends: {name.replace(old, new)}") for name in names]


def transitional_modules(last: Driver, successor: Driver, kernel: Kernel) -> Deb:
    old, new = (f"linux-modules-nvidia-{driver.flavour}-{kernel.flavour}" for driver in (last, successor))
    return Deb(old, kernel.version + kernel.rebuild, "linux-restricted-modules", f"Section: oldlibs\nDepends: {new}",
               maintainer=KERNEL_TEAM)


def kernel_debs(kernel: Kernel, contents: Contents = SCRATCH) -> list[Deb]:
    release, flavour = kernel.release, kernel.flavour
    files = contents.kernel(release)
    image = {f"boot/vmlinuz-{release}": files.pop(f"boot/vmlinuz-{release}")}
    scripts = contents.kernel_scripts(release)

    def deb(name: str, source: str, fields: str = "", files: Files = {}, scripts: dict[str, str] = {}) -> Deb:
        return Deb(name, kernel.version, source, fields, files, scripts, KERNEL_TEAM)

    return [
        deb(f"linux-image-{release}", "linux-signed", f"Depends: linux-modules-{release}", image, scripts),
        deb(f"linux-image-unsigned-{release}", "linux",
            f"Depends: linux-modules-{release}\nConflicts: linux-image-{release}", image, scripts),
        deb(f"linux-modules-{release}", "linux", files=files,
            scripts={"postrm": f'[ "$1" != remove ] || rm -f /lib/modules/{release}/modules.*'}),
        deb(f"linux-headers-{release}", "linux", files={f"usr/lib/modules/{release}/build/Makefile": b""},
            scripts={"postinst": scripts["postinst"]}),
        deb(f"linux-image-{flavour}", "linux-meta", f"Depends: linux-image-{release}"),
        deb(f"linux-headers-{flavour}", "linux-meta", f"Depends: linux-headers-{release}"),
    ]


def module_debs(driver: Driver, kernel: Kernel, contents: Contents = SCRATCH) -> list[Deb]:
    """No package lists the module. A script makes it from the objects, as the real one links and signs it."""
    release, version = kernel.release, kernel.version + kernel.rebuild
    modules = f"linux-modules-nvidia-{driver.flavour}-{release}"
    objects = f"linux-objects-nvidia-{driver.flavour}-{release}"
    signatures = f"linux-signatures-nvidia-{release}"
    image = f"linux-image-{release} | linux-image-unsigned-{release}"
    common = driver.any_revision(f"nvidia-kernel-common-{driver.series}")

    folder = f"usr/lib/modules/{release}/kernel/nvidia-{driver.flavour.replace('-server', 'srv')}"
    built = contents.modules(driver.version, release, driver.is_open)
    link = "".join(f"cp /{folder}/bits/{name}.o /{folder}/{name}.ko\n" for name in built)
    index = f"[ ! -e /boot/vmlinuz-{release} ] || depmod {release} 2>/dev/null"

    def deb(name: str, source: str, fields: str = "", files: Files = {}, **scripts: str) -> Deb:
        return Deb(name, version, f"linux-restricted-{source}", fields, files, scripts, KERNEL_TEAM)

    return [
        deb(objects, "modules", files={f"{folder}/bits/{name}.o": content for name, content in built.items()}),
        deb(signatures, "signatures", f"Depends: {image}", {f"{folder}/bits/{name}.ko.sig": b"" for name in built}),
        deb(modules, "signatures", f"Depends: {image}, {signatures} (= {version}), {objects} (= {version}), {common}",
            postinst=f"set -e\n{link}{index}", prerm=f"rm -f /{folder}/*.ko\n{index}"),
        deb(f"linux-modules-nvidia-{driver.flavour}-{kernel.flavour}", "modules",
            f"Depends: {modules} (= {version}), {common}\n"
            f"Provides: nvidia-dkms-{driver.flavour} (= {driver.version}-1)"),
    ]


def pocket(debs: list[Deb], suite: str = "noble-security") -> Repository:
    return Repository(debs, "Ubuntu", suite, "Ubuntu")


def archive(driver: Driver, kernel: Kernel, contents: Contents = SCRATCH) -> Repository:
    """The security pocket on one day. It has only the newest driver and kernel."""
    return pocket([*driver_debs(driver, contents), *kernel_debs(kernel, contents),
                   *module_debs(driver, kernel, contents)])


def precompiled(driver: Driver, kernel: Kernel) -> str:
    """What ubuntu-drivers installs."""
    return (f"linux-image-{kernel.flavour} linux-modules-nvidia-{driver.flavour}-{kernel.flavour} "
            f"nvidia-driver-{driver.flavour}")


def with_dkms(driver: Driver, kernel: Kernel) -> str:
    return (f"linux-image-{kernel.flavour} linux-headers-{kernel.flavour} nvidia-driver-{driver.flavour} "
            f"linux-modules-nvidia-{driver.flavour}-{kernel.flavour}-")
