"""NVIDIA's repositories for Ubuntu and for RHEL, and AlmaLinux's kernels and module package."""
from typing import Sequence

from .contents import module_of, SCRATCH
from .packages import Deb, Files, Repository, Rpm
from .scratch_host import library
from .ubuntu import branch_of, only_one

MAINTAINER = "cudatools <cudatools@nvidia.example>"
# What cuda-keyring installs.
PIN = "Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n"
FIRST_WITHOUT_BRANCH = 590

# These have the driver's version, a source of their own, and no branch in their names.
FABRIC = ["nvidia-fabricmanager", "libnvidia-nscq", "nvidia-imex", "libnvsdm"]
TOOLS = ["nvidia-modprobe", "nvidia-persistenced"]
SOURCES = ["nvidia-graphics-drivers*", "nvidia-driver", "nvidia-kmod-common", "kmod-nvidia*", "nvidia-open-kmod",
           "nvlink5*", *FABRIC, *TOOLS]


def driver_debs(version: str) -> list[Deb]:
    """The open flavour. Up to 580 the names are the same as Ubuntu's."""
    branch = branch_of(version)
    suffix = f"-{branch}" if int(branch) < FIRST_WITHOUT_BRANCH else ""
    full = f"{version}-0ubuntu1"
    same, or_later = f"(= {full})", f"(>= {version})"

    def part(name: str, fields: str, files: Files = {}, **scripts: str) -> Deb:
        return Deb(name, full, f"nvidia-graphics-drivers{suffix}", fields, files, scripts, MAINTAINER)

    def apart(name: str, fields: str = "") -> Deb:
        return Deb(name, f"{version}-1", fields=fields, maintainer=MAINTAINER)

    return [
        part(f"nvidia-driver{suffix}-open",
             f"Depends: libnvidia-compute{suffix} {same}, nvidia-dkms{suffix}-open {same}"),
        part(f"libnvidia-compute{suffix}",
             f"Depends: nvidia-kernel-common{suffix} {same}, nvidia-persistenced {or_later}\n"
             f"{only_one('libnvidia-compute')}", library(version), postinst="ldconfig", postrm="ldconfig"),
        part(f"nvidia-dkms{suffix}-open",
             f"Depends: nvidia-kernel-common{suffix} {same}\n{only_one('nvidia-dkms-kernel')}",
             SCRATCH.source(version, is_open=True), **SCRATCH.dkms_scripts(version)),
        part(f"nvidia-kernel-common{suffix}",
             f"Depends: nvidia-firmware{suffix} {same}, nvidia-modprobe {or_later}\n"
             f"{only_one('nvidia-kernel-common')}"),
        part(f"nvidia-firmware{suffix}", only_one("nvidia-firmware"),
             {f"usr/lib/firmware/nvidia/{version}/gsp_ga10x.bin": b""}),
        *map(apart, [*FABRIC, *TOOLS]),
        apart(f"nvlink5{suffix}", f"Depends: {', '.join(f'{name} (>= {branch})' for name in FABRIC)}, "
                                  f"libnvidia-compute{suffix} (>= {branch}), nvlsm (>= 2025.03.1)"),
    ]


def deb_repository(versions: Sequence[str]) -> Repository:
    """It drops nothing. With each driver come a subnet manager and a container toolkit, which are no part of it."""
    debs = []
    for number, version in enumerate(versions):
        debs += driver_debs(version)
        debs.append(Deb("nvlsm", f"2025.06.{number + 5}-1", maintainer=MAINTAINER))
        debs.append(Deb("nvidia-container-toolkit", f"1.17.{number}-1", maintainer=MAINTAINER))
    return Repository(debs, "NVIDIA", "", "NVIDIA CUDA")


def release_of(kernel: str) -> str:
    """Of a kernel whose package has a version such as 5.14.0-570.12.1.el9."""
    return f"{kernel}.x86_64"


def driver_rpms(version: str, vendor: str = "NVIDIA") -> list[Rpm]:
    """All but the module."""
    full = f"3:{version}-1.el9"
    firmware = {f"usr/lib/firmware/nvidia/{version}/gsp_ga10x.bin": b""}

    return [rpm._replace(vendor=vendor) for rpm in (
        Rpm("nvidia-driver", full,
            fields=f"Requires: nvidia-driver-cuda-libs = {full}, nvidia-kmod-common = 3:{version}"),
        Rpm("nvidia-driver-cuda-libs", full, "nvidia-driver", files=library(version), scripts="%posttrans\nldconfig"),
        Rpm("nvidia-kmod-common", full, fields=f"Requires: nvidia-kmod = 3:{version}, nvidia-modprobe", files=firmware),
        *(Rpm(name, full) for name in TOOLS),
        *(Rpm(name, f"{version}-1") for name in FABRIC),
    )]


def precompiled_rpm(version: str, kernel: str) -> Rpm:
    """NVIDIA's has the driver and the kernel in its name, and links the module in a script.

    It does not require its driver, so it stays installed beside the next one, and both list the same module."""
    release = release_of(kernel)
    objects = f"usr/lib64/nvidia/{version}/{kernel}"
    module = f"usr/lib/modules/{release}/extra/drivers/video/nvidia/nvidia.ko"
    index = f"depmod {release} 2>/dev/null"

    return Rpm(f"kmod-nvidia-{version}-{kernel.removesuffix('.el9')}", f"3:{version}-3.el9",
               fields=f"Provides: nvidia-kmod = 3:{version}, kernel-modules = {release}\n"
                      f"Requires: (kernel = {kernel} if kernel)\n"
                      f"Supplements: (nvidia-driver = 3:{version} and kernel = {kernel})",
               files={f"{objects}/nvidia.o": module_of(version, is_open=False)}, ghosts=[module], vendor="NVIDIA",
               scripts=f"%post\ninstall -D -m 644 /{objects}/nvidia.o /{module}; {index}\n%postun\n{index}")


# Links each kernel to a module that was built for another one, if its symbol has the same hash.
WEAK_MODULES = """for symvers in /lib/modules/*/symvers; do
    folder=${symvers%%/*}
    rm -rf $folder/weak-updates
    for module in /lib/modules/*/extra/nvidia/nvidia.ko; do
        [ -e $module ] && [ ! -e $folder/extra/nvidia/nvidia.ko ] || continue
        [ "$(modinfo -F needs $module)" = "$(cat $symvers)" ] || continue
        mkdir -p $folder/weak-updates/nvidia
        ln -s $module $folder/weak-updates/nvidia
    done
    depmod ${folder##*/} 2>/dev/null
done"""
STABLE_HASH = "0x1f2e3d4c"


def kernel_rpms(kernel: str, symbol_hash: str = STABLE_HASH) -> list[Rpm]:
    """One symbol stands for the interface that modules use."""
    release = release_of(kernel)
    files: Files = {f"boot/vmlinuz-{release}": b"", f"usr/lib/modules/{release}/symvers": symbol_hash.encode()}

    return [
        Rpm("kernel", kernel, fields=f"Provides: installonlypkg(kernel)\nRequires: kernel-core-uname-r = {release}",
            vendor="AlmaLinux"),
        Rpm("kernel-core", kernel, "kernel",
            f"Provides: installonlypkg(kernel), kernel-uname-r = {release}, kernel-core-uname-r = {release}\n"
            f"Provides: kernel(module_layout) = 0x0a0b0c0d, kernel(drm_open) = {symbol_hash}", files,
            f"%posttrans\n{WEAK_MODULES}\n"
            f"%preun\nrm -rf /lib/modules/{release}/weak-updates /lib/modules/{release}/modules.*", "AlmaLinux"),
    ]


def alma_module_rpm(version: str, kernel: str, build: int = 1, symbol_hash: str | None = STABLE_HASH) -> Rpm:
    """One name for all kernels. With no hash, it requires the kernel that it was built for, and serves no other."""
    release = release_of(kernel)
    needs = f"kernel-uname-r = {release}"
    if symbol_hash:
        needs = f"kernel(module_layout) = 0x0a0b0c0d, kernel(drm_open) = {symbol_hash}"

    return Rpm("kmod-nvidia-open", f"3:{version}-{build}.el9", "nvidia-open-kmod",
               f"Provides: nvidia-kmod = 3:{version}\nRequires: nvidia-kmod-common = 3:{version}, {needs}",
               {f"usr/lib/modules/{release}/extra/nvidia/nvidia.ko": module_of(version, True, f"needs={symbol_hash}")},
               f"%posttrans\n{WEAK_MODULES}\n%postun\n{WEAK_MODULES}", "AlmaLinux")
