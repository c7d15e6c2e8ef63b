"""A scratch host with the real DKMS and three kernels, and packages whose scripts do what NVIDIA's and Debian's do.

make and the compiler are real too. The source is a few lines, and so are each kernel's headers."""
import json
import shutil
from pathlib import Path
from typing import Any

from . import scratch_apt, scratch_dnf
from .common import cached, run, SOURCE, write
from .dkms import POSTINST, PRERM
from .packages import Deb, Files
from .scratch_host import deb, library, rpm, ScratchHost
from .survey import STATE

FALLBACK, RUNNING, NEXT = KERNELS = [f"5.14.{number}-1.el9.x86_64" for number in range(3)]
OPEN, PROPRIETARY = "Dual MIT/GPL", "NVIDIA"
BUILDS = "/var/cache/gpu-lockstep/trial/builds"
DRIVER_SOURCES = ["*nvidia*"]

DKMS_CONF = """PACKAGE_NAME=nvidia
PACKAGE_VERSION={version}
AUTOINSTALL=yes
MAKE[0]="'make' KERNEL_UNAME=$kernelver"
CLEAN=true
BUILT_MODULE_NAME[0]=nvidia
DEST_MODULE_NAME[0]={name}
DEST_MODULE_LOCATION[0]=/extra
"""
# A test puts commands into /run/before-cc, which is no input of the build.
MAKEFILE = """nvidia.ko:
\t$(shell cat /run/before-cc 2>/dev/null) cc -c -I/lib/modules/$(KERNEL_UNAME)/build/include -o $@ nvidia.c
"""
MODULE = """#define MINOR {minor}
#include <kernel.h>
const char fields[] __attribute__((section(".modinfo"))) =
        "version={version}\\0license={license}\\0vermagic=" RELEASE " SMP";
"""

# It builds for the running kernel, hides every failure, and takes its version out of all kernels.
RPM_SCRIPTS = """%post
dkms add -m nvidia -v {version} -q || :
dkms build -m nvidia -v {version} -q || :
dkms install -m nvidia -v {version} -q --force || :
%preun
dkms remove -m nvidia -v {version} -q --all || :
"""


def dkms() -> Path:
    """Its files. The package is not installed on this machine, whose kernels it would then hook into."""
    def build(folder: Path) -> None:
        run("apt-get", "download", "dkms", cwd=folder)
        run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "files")

    return cached("dkms-files", [], build) / "files"


def add_tools(lab: Path) -> None:
    tools = lab / "tools"
    shutil.copytree(dkms(), tools, symlinks=True)
    (tools / "usr/bin").mkdir()
    for name in ("systemd-run", "uname"):
        shutil.copy(SOURCE / "tests/lab/wrappers" / name, tools / "usr/bin")

    for release in KERNELS:
        write(tools / f"boot/vmlinuz-{release}", "")
        write(tools / f"boot/config-{release}", "")
        write(tools / f"usr/lib/modules/{release}/modules.order", "")
        write(tools / f"usr/lib/modules/{release}/build/Makefile", "")
        write(tools / f"usr/lib/modules/{release}/build/include/kernel.h", f'#define RELEASE "{release}"\n')


def source(version: str, license: str, name: str, settings: str) -> Files:
    files = {"dkms.conf": DKMS_CONF.format(version=version, name=name) + settings,
             "Makefile": MAKEFILE,
             "nvidia.c": MODULE.format(version=version, minor=version.split(".")[1], license=license)}
    return {f"usr/src/nvidia-{version}/{file}": text.encode() for file, text in files.items()}


def add_debs(folder: Path, version: str, license: str = PROPRIETARY, name: str = "nvidia", settings: str = "") -> None:
    """The name is the module's, and the settings are added to dkms.conf."""
    scripts = {"postinst": POSTINST.format(version=version), "prerm": PRERM.format(version=version)}

    Deb("nvidia-kernel-dkms", f"{version}-1", files=source(version, license, name, settings),
        scripts=scripts).build(folder)
    deb(folder, "libnvidia-ml1", f"{version}-1", library(version), f"Depends: nvidia-kernel-dkms (= {version}-1)",
        postinst="ldconfig")


def add_rpms(folder: Path, version: str, release: int = 1) -> None:
    rpm(folder, "nvidia-driver-cuda-libs", version, library(version), f"Requires: nvidia-kmod = {version}",
        "%post\nldconfig\n%postun\nldconfig", release)
    rpm(folder, "kmod-nvidia-latest-dkms", version, source(version, PROPRIETARY, "nvidia", ""),
        f"Provides: nvidia-kmod = {version}", RPM_SCRIPTS.format(version=version), release)


class DkmsHost(ScratchHost):
    """The lab folder has the tools, and repositories named KIND-NAME."""

    def __init__(self, folder: Path, lab: Path, kind: str) -> None:
        """The kind is deb or rpm."""
        super().__init__(folder, lab)
        self.kind = kind
        self.journal = ""
        (scratch_apt if kind == "deb" else scratch_dnf).set_up(self, RUNNING)
        self.run(f"cp /usr/bin/uname /usr/bin/uname.real; cp -a /lab/tools/. /; mkdir -p /var/lib/dkms {STATE}")

    def publish(self, *names: str) -> None:
        folders = [f"{self.kind}-{name}" for name in names]
        if self.kind == "rpm":
            scratch_dnf.publish(self, *folders)
            return

        lines = "".join(f"deb [trusted=yes] copy:/lab/{folder} ./\\n" for folder in folders)
        self.run(f"printf '{lines}' >/etc/apt/sources.list; apt-get update")

    def install(self, name: str, kernels: list[str] = KERNELS) -> None:
        """Those kernels get the module, as they would have when they were installed. Then the gate goes up."""
        self.publish(name)
        self.run("apt-get -y install libnvidia-ml1" if self.kind == "deb" else "dnf -y install nvidia-driver-cuda-libs")
        for release in kernels:
            self.run(f"dkms install nvidia/$(ls /var/lib/dkms/nvidia | grep ^[0-9]) -k {release}")
        self.survey()

    def break_kernel(self, release: str, version: str) -> None:
        """That version no longer builds for it."""
        self.run(f"printf '#if MINOR == {version.split('.')[1]}\\n#error no such interface\\n#endif\\n' "
                 f">>/lib/modules/{release}/build/include/kernel.h")

    def survey(self, rollback: str = "no") -> Any:
        """Returns pending.json, and keeps what the survey has logged as the journal."""
        choice = json.dumps({"format": 1, "min_age": 0, "rollback": rollback})
        self.journal = self.run(f"LOCKSTEP_CHOICE='{choice}' gate survey 2>&1")
        return json.loads(self.run(f"cat {STATE}/pending.json"))

    def change(self, command: str) -> str:
        """Returns the answer of an install or a rollback, and keeps what it has logged as the journal."""
        answer = self.run(f"{command} 2>/run/journal")
        self.journal = self.run("cat /run/journal")
        return answer

    def modules(self) -> list[str]:
        """The version that modprobe finds for each kernel, or "none"."""
        return [self.run(f"modinfo -k {release} -F version nvidia || echo none") for release in KERNELS]

    def reused(self, version: str) -> list[str]:
        """The kernels for which DKMS has taken the test build."""
        logs = self.run(f"grep -l 'Reused the test build' /var/lib/dkms/nvidia/{version}/*/*/log/make.log", check=False)
        return [release for release in KERNELS if release in logs]
