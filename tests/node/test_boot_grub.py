"""What we say of the next boot, against what UEFI, GRUB and initramfs-tools really boot."""
import pytest

from lab import driver, uefi
from lab.driver import NEW, OLD
from lab.image import Image
from lab.snapshot import Snapshot
from lab.uefi import assert_boots_as_predicted, UefiGuest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def start():
    image = Image(uefi.GRUB)
    with UefiGuest(image, driver.payload(image)) as guest:
        uefi.set_up_host(guest)
        guest.run(f"echo nvidia >>/etc/initramfs-tools/modules; update-initramfs -u -k {image.release}", timeout=900)
        guest.install_grub()
        guest.power_cycle()
        yield Snapshot(guest)


@pytest.fixture(scope="module")
def repaired(start):
    with start.restored() as guest:
        driver.install(guest, NEW)
        assert guest.ctl("repair --wait")["result"] == "repaired"
        guest.await_driver(NEW)
        driver.make_nodes_at_boot(guest, NEW)
        return Snapshot(guest)


def entry_id(guest, release):
    return guest.out(f"grep -o 'gnulinux-{release}-advanced-[^ ]*' /boot/grub/grub.cfg").rstrip("'")


def submenu_id(guest):
    return guest.out("grep -o 'gnulinux-advanced-[^ ]*' /boot/grub/grub.cfg").rstrip("'")


def test_a_one_shot_entry_by_its_title_and_then_the_default_with_the_module_that_its_image_holds(guest):
    other = guest.other_kernel()
    guest.run(f"grub-reboot 'Advanced options for GNU/Linux>GNU/Linux, with Linux {other}'")
    assert_boots_as_predicted(guest, other, None)

    # The other kernel sees no GPU, and there we have nothing to say.
    guest.reboot()
    driver.install(guest, NEW)
    assert_boots_as_predicted(guest, guest.image.release, OLD)


@pytest.mark.starts_from("repaired")
def test_a_pinned_entry_holds_until_the_menu_is_generated_again(guest):
    other = guest.other_kernel()
    guest.run(f"grub-set-default '{submenu_id(guest)}>{entry_id(guest, other)}';"
              "sed -i s/=saved/=0/ /etc/default/grub")
    assert_boots_as_predicted(guest, other, None)


@pytest.mark.starts_from("repaired")
def test_a_pin_without_its_submenu_is_ignored_and_the_repair_has_rebuilt_the_image(guest):
    other = guest.other_kernel()
    guest.run(f"grub-set-default {entry_id(guest, other)}")
    assert_boots_as_predicted(guest, guest.image.release, NEW)
    guest.await_driver(NEW)
