"""A guest that boots through firmware and a boot loader. It has a second kernel, for which there is no module."""
import re
from pathlib import Path

from . import driver
from .common import cached, progress, run, wait_for
from .guest import Guest
from .image import Image
from .programs import unpack_debs

TOOLS = ["linux-image-amd64", "dosfstools", "fdisk"]
GRUB = [*TOOLS, "grub-efi-amd64", "grub-efi-amd64-signed", "shim-signed", "mokutil"]
SYSTEMD_BOOT = [*TOOLS, "systemd-boot", "systemd-boot-efi", "dracut", "binutils"]

MAKE_ESP = """
echo 'type=U' | sfdisk --quiet --label gpt /dev/vdc; udevadm settle
mkfs.vfat /dev/vdc1; mkdir -p /boot/efi
echo '/dev/vdc1 /boot/efi vfat umask=0077 0 0' >>/etc/fstab; systemctl daemon-reload; mount /boot/efi
"""
DOWN, ENTER = "\x1b[B", "\r"


def firmware() -> Path:
    return cached("ovmf", ["ovmf"], lambda folder: unpack_debs(folder, ["ovmf"])) / "tree/usr/share/OVMF"


class UefiGuest(Guest):
    """The first boot is from outside like any guest's, since there is no boot loader yet."""

    def __init__(self, image: Image, payload: dict[str, Path], secure: bool = False) -> None:
        super().__init__(image, payload)
        self.has_loader, self.secure = False, secure
        self.code = firmware() / ("OVMF_CODE_4M.secboot.fd" if secure else "OVMF_CODE_4M.fd")
        variables = firmware() / ("OVMF_VARS_4M.ms.fd" if secure else "OVMF_VARS_4M.fd")

        # A snapshot needs this format for all that the guest can write to.
        run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", variables, self.folder / "variables.qcow2")
        run("qemu-img", "create", "-f", "qcow2", self.folder / "esp.qcow2", "512M")

    def boot_options(self) -> list[str]:
        # Neither FAT's sync nor the firmware flushes the disk, so a power cut would lose what QEMU has cached.
        esp = ["-drive", f"file={self.folder}/esp.qcow2,if=virtio,cache=writethrough"]
        if not self.has_loader:
            return [*esp, *super().boot_options()]

        # Only the firmware for Secure Boot can write to a protected flash. The other would lose its variables.
        protection = ["-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"]
        return [*esp, *(protection if self.secure else []),
                "-drive", f"file={self.code},if=pflash,format=raw,readonly=on",
                "-drive", f"file={self.folder}/variables.qcow2,if=pflash,cache=writethrough"]

    def install_grub(self) -> None:
        self.write("/etc/default/grub", f'GRUB_DEFAULT=saved\nGRUB_TIMEOUT=0\nGRUB_CMDLINE_LINUX="{self.cmdline}"\n')
        # Where firmware looks when it has no boot entry. Debian 11 adds shim's fallback, which would reboot for ever.
        self.run(f"{MAKE_ESP}\ngrub-install --target=x86_64-efi --uefi-secure-boot --removable --no-nvram\n"
                 "rm -f /boot/efi/EFI/BOOT/fbx64.efi; update-grub", timeout=900)
        self.has_loader = True

    def install_systemd_boot(self) -> None:
        self.write("/etc/kernel/cmdline", f"{self.cmdline}\n")
        self.run(f"{MAKE_ESP}\nbootctl install --no-variables\n"
                 "for release in $(ls /lib/modules); do\n"
                 "  kernel-install add $release /boot/vmlinuz-$release /boot/initrd.img-$release\n"
                 "done", timeout=900)
        self.has_loader = True

    def power_cycle(self) -> None:
        self.run("sync")
        self.power_off()
        self.boot()

    def reboot(self) -> None:
        before = self.boot_id()
        self.run("systemctl reboot", check=False)
        self.await_boot(before)

    def other_kernel(self) -> str:
        return self.image.release.replace("-cloud", "")

    def answer(self, prompt: str, keys: str, seen: int) -> int:
        """Types at the console once the prompt follows the first so many characters. Gives the new length."""
        wait_for(f"{prompt!r} on the console", lambda: prompt in self.console()[seen:], timeout=300)
        seen = len(self.console())
        assert self.qemu and self.qemu.stdin
        self.qemu.stdin.write(keys.encode())
        self.qemu.stdin.flush()
        return seen

    def enrol(self, command: str) -> None:
        """Runs a mokutil --import, reboots, and confirms in shim's MokManager as a person would."""
        password = "lockstep"
        self.run(command, input=f"{password}\n{password}\n")

        progress("enrolling a key in MokManager")
        before, seen = self.boot_id(), len(self.console())
        self.run("mokutil --timeout -1; systemctl reboot", check=False)
        for prompt, keys in (("Enroll MOK", DOWN + ENTER), ("View key 0", DOWN + ENTER), ("Yes", DOWN + ENTER),
                             ("Password", password + ENTER), ("Reboot", ENTER)):
            seen = self.answer(prompt, keys, seen)
        self.await_boot(before)


def load_gpu_with_driver(guest: UefiGuest) -> None:
    """The GPU has to be there before the driver, even in an initramfs."""
    guest.write("/etc/modprobe.d/lab.conf", "softdep nvidia pre: lab-gpu\n")
    guest.run(f"install -D /lab/lab-gpu.ko /lib/modules/{guest.image.release}/extra/lab-gpu.ko")


def set_up_host(guest: UefiGuest) -> None:
    """Like driver.set_up_deb_host(), but the service changes nothing by itself."""
    load_gpu_with_driver(guest)
    driver.install(guest, driver.OLD)
    driver.finish_deb_host(guest)
    guest.configure("Mode=report")


def prediction(guest: UefiGuest) -> tuple[str, str | None]:
    """The kernel and the module that the next boot will have, by what `lockstepctl check` says."""
    diagnosis = guest.ctl("check")
    says = " ".join(finding["message"] for finding in diagnosis["findings"])
    print(guest.on_terminal("NO_COLOR=1 lockstepctl check").stdout)

    if other := re.search(r"the next boot starts kernel (\S+), which has no nvidia module", says):
        return other[1], None
    if diagnosis["remedy"] == "manual":
        return guest.out("uname -r"), None

    stale = re.search(r"The next boot would load module (\S+) from", says)
    return guest.image.release, stale[1] if stale else diagnosis["versions"]["libraries"]


def assert_boots_as_predicted(guest: UefiGuest, kernel: str, module: str | None) -> None:
    predicted = prediction(guest)
    guest.reboot()
    booted = guest.out("uname -r"), guest.out("cat /sys/module/nvidia/version || true") or None
    assert (predicted, booted) == ((kernel, module), (kernel, module))
