"""What is in the packages of a scratch host: files that can be read but not loaded, and scripts in place of DKMS."""
from .host import module_file
from .packages import Files
from .scratch_host import library


def module_of(version: str, is_open: bool, *more: str) -> bytes:
    return module_file(version, "nvidia", f"license={'Dual MIT/GPL' if is_open else 'NVIDIA'}", *more)


class Contents:
    """The shapes in ubuntu.py and nvidia.py ask this for their files. A guest's packages get real ones instead."""

    # With the kernel's release in $release, as /etc/kernel/header_postinst.d/dkms does.
    BUILD = """for conf in /usr/src/nvidia-*/dkms.conf; do
    [ -e $conf ] && [ -e /lib/modules/$release/build/Makefile ] || continue
    install -D -m 644 ${conf%/*}/nvidia.o /lib/modules/$release/updates/dkms/nvidia.ko
done
depmod $release 2>/dev/null"""

    def libraries(self, version: str) -> Files:
        return library(version)

    def modules(self, version: str, release: str, is_open: bool) -> dict[str, bytes]:
        return {"nvidia": module_of(version, is_open)}

    def source(self, version: str, is_open: bool) -> Files:
        return {f"usr/src/nvidia-{version}/nvidia.o": module_of(version, is_open),
                f"usr/src/nvidia-{version}/dkms.conf": f"PACKAGE_NAME=nvidia\nPACKAGE_VERSION={version}\n".encode()}

    def dkms_scripts(self, version: str) -> dict[str, str]:
        """DKMS builds for the running and the newest kernel, and removes from all."""
        releases = "$(cat /proc/sys/kernel/osrelease) $(ls /boot | sed -n s/^vmlinuz-//p | sort -V | tail -n 1)"
        return {"postinst": f"for release in {releases}; do\n{self.BUILD}\ndone",
                "prerm": "for release in $(ls /lib/modules); do\n"
                         "rm -f /lib/modules/$release/updates/dkms/nvidia.ko; depmod $release 2>/dev/null\ndone"}

    def kernel(self, release: str) -> Files:
        return {f"boot/vmlinuz-{release}": b"", f"usr/lib/modules/{release}/modules.order": b""}

    def kernel_scripts(self, release: str) -> dict[str, str]:
        return {"postinst": f"release={release}\n{self.BUILD}",
                "postrm": f'[ "$1" != remove ] || rm -rf /lib/modules/{release}/updates'}


SCRATCH = Contents()
