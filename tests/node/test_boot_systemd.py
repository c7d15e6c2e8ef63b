"""What we say of the next boot, against what UEFI, systemd-boot and dracut really boot."""
import pytest

from lab import driver, uefi
from lab.driver import NEW, OLD
from lab.image import Image
from lab.snapshot import Snapshot
from lab.uefi import assert_boots_as_predicted, UefiGuest

pytestmark = [pytest.mark.slow, pytest.mark.needs("systemd-boot")]

# The sections follow the stub's own in memory.
MAKE_UNIFIED_IMAGE = """
stub=/usr/lib/systemd/boot/efi/linuxx64.efi.stub
base=0x$(objdump -p $stub | awk '$1 == "ImageBase" {{ print $2 }}')
objcopy --add-section .osrel=/etc/os-release --change-section-vma .osrel=$((base + 0x100000)) \
        --add-section .cmdline=/etc/kernel/cmdline --change-section-vma .cmdline=$((base + 0x110000)) \
        --add-section .initrd=/boot/initrd.img-{release} --change-section-vma .initrd=$((base + 0x200000)) \
        --add-section .linux=/boot/vmlinuz-{release} --change-section-vma .linux=$((base + 0x4000000)) \
        $stub /boot/efi/EFI/Linux/unified-{release}.efi
"""


@pytest.fixture(scope="module")
def start():
    image = Image(uefi.SYSTEMD_BOOT)
    with UefiGuest(image, driver.payload(image)) as guest:
        uefi.set_up_host(guest)
        guest.write("/etc/dracut.conf.d/nvidia.conf", 'force_drivers+=" lab-gpu nvidia "\n'
                    'install_items+=" /etc/modprobe.d/lab.conf "\n')
        guest.run(f"dracut --force /boot/initrd.img-{image.release} {image.release}", timeout=900)
        guest.install_systemd_boot()
        guest.power_cycle()
        yield Snapshot(guest)


@pytest.fixture(scope="module")
def repaired(start):
    """With a unified image from before the repair in /root."""
    with start.restored() as guest:
        guest.run(MAKE_UNIFIED_IMAGE.format(release=guest.image.release) + "mv /boot/efi/EFI/Linux/*.efi /root")
        guest.write("/boot/efi/loader/loader.conf", "default *-cloud-*\n")
        install_under_a_stale_image(guest)
        assert guest.ctl("repair --wait")["result"] == "repaired"
        guest.await_driver(NEW)
        driver.make_nodes_at_boot(guest, NEW)
        return Snapshot(guest)


def entry(guest, release):
    return f"{guest.out('cat /etc/machine-id')}-{release}.conf"


def install_under_a_stale_image(guest):
    release = guest.image.release
    driver.install(guest, NEW)
    # The copy is now younger than the new module, and still holds the old one.
    guest.run(f"kernel-install add {release} /boot/vmlinuz-{release} /boot/initrd.img-{release}", timeout=600)


def test_a_one_shot_entry_and_then_the_default_with_the_module_that_its_image_holds(guest):
    guest.run(f"bootctl set-oneshot {entry(guest, guest.other_kernel())}")
    assert_boots_as_predicted(guest, guest.other_kernel(), None)

    # The other kernel sees no GPU, and there we have nothing to say.
    guest.reboot()
    install_under_a_stale_image(guest)
    assert_boots_as_predicted(guest, guest.image.release, OLD)


@pytest.mark.starts_from("repaired")
def test_a_pinned_entry_overrides_the_configured_one(guest):
    guest.run(f"bootctl set-default {entry(guest, guest.other_kernel())}")
    assert_boots_as_predicted(guest, guest.other_kernel(), None)


@pytest.mark.starts_from("repaired")
def test_the_repair_has_rebuilt_the_image(guest):
    assert_boots_as_predicted(guest, guest.image.release, NEW)
    guest.await_driver(NEW)


@pytest.mark.starts_from("repaired")
def test_a_unified_image_holds_a_module_of_its_own(guest):
    guest.run(f"mv /root/*.efi /boot/efi/EFI/Linux; bootctl set-oneshot unified-{guest.image.release}.efi")
    assert_boots_as_predicted(guest, guest.image.release, OLD)
