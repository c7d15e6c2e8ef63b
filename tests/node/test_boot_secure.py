"""Secure Boot, with shim, its list of keys and the kernel's lockdown."""
import shutil

import pytest

from lab import driver, uefi
from lab.common import run
from lab.dkms import dkms_repositories
from lab.driver import APT, loaded, NEW, NEWEST, OLD
from lab.gate import repack
from lab.image import Image
from lab.snapshot import Snapshot
from lab.suite import FOR_GUEST
from lab.uefi import UefiGuest

pytestmark = [pytest.mark.slow, pytest.mark.needs("enrolled keys")]

SIGNER = "DKMS module signing key"
KEYS = {"enrolled": SIGNER, "namesake": SIGNER, "stranger": "Another key"}
CERTIFICATE = "/var/lib/dkms/mok.pub"


def sign(image, key, module):
    run(*FOR_GUEST, image.headers / "scripts/sign-file", "sha256", key / "key", key / "certificate", module)


def make_signed_packages(image, out):
    """For each key, a folder with its certificate and a repository for each version."""
    standin = driver.standin_packages(image)
    for name, signer in KEYS.items():
        (key := out / name).mkdir()
        run("openssl", "req", "-new", "-x509", "-nodes", "-days", "36500", "-subj", f"/CN={signer}", "-newkey",
            "rsa:2048", "-keyout", key / "key", "-outform", "DER", "-out", key / "certificate")

        for version in (OLD, NEW, NEWEST):
            shutil.copytree(standin / "deb" / version, key / version)
            repack(standin / f"deb/{version}/linux-modules-nvidia.deb", key / version,
                   lambda tree: [sign(image, key, module) for module in tree.rglob("*.ko")])
            driver.index_debs(key / version)

    sign(image, out / "enrolled", shutil.copy(driver.gpu_module(image), out))


@pytest.fixture(scope="module")
def unenrolled(tmp_path_factory):
    image, signed = Image(uefi.GRUB), tmp_path_factory.mktemp("signed")
    make_signed_packages(image, signed)
    payload = {**driver.payload(image), "signed": signed, "lab-gpu.ko": signed / "lab-gpu.ko",
               "dkms": dkms_repositories()}

    with UefiGuest(image, payload, secure=True) as guest:
        uefi.set_up_host(guest)
        install(guest, "enrolled", OLD)
        guest.install_grub()
        guest.power_cycle()
        yield Snapshot(guest)


@pytest.fixture(scope="module")
def start(unenrolled):
    """With the key enrolled, a service that we may stop, and a hook that tells of a drain."""
    with unenrolled.restored() as guest:
        # The stand-in for the GPU needs the key too, so there is no advice yet. A test checks that this is the advice.
        guest.enrol(f"mokutil --import {CERTIFICATE}")
        guest.await_driver(OLD)

        guest.write("/etc/systemd/system/model.service", "[Service]\nExecStart=/usr/bin/gpu-job\n")
        guest.hook("witness", "drain", "touch /run/drained")
        guest.run("systemctl start model")
        guest.model = guest.main_pid("model")
        guest.configure("StopUnits=model")
        return Snapshot(guest)


def install(guest, key, version):
    guest.run(f"cp /lab/signed/{key}/certificate {CERTIFICATE}; dpkg -i /lab/signed/{key}/{version}/*.deb", timeout=600)


def publish(guest, folder):
    guest.write("/etc/apt/sources.list", f"deb [trusted=yes] copy:/lab/{folder} ./\n")
    guest.run(f"{APT} update", timeout=600)


def refusal(guest):
    print(guest.on_terminal("NO_COLOR=1 lockstepctl check").stdout)
    return next(finding for finding in guest.ctl("check")["findings"] if finding["code"] == "module-unsigned")


def gate(guest):
    guest.configure("StopUnits=model\n[Packages]\nUpgrades=gate\nRollback=no")


def assert_undisturbed(guest):
    assert (loaded(guest), guest.main_pid("model")) == (OLD, guest.model)
    assert not guest.succeeds("test -e /run/drained")


@pytest.mark.starts_from("unenrolled")
def test_no_module_loads_before_the_key_is_enrolled(guest):
    assert guest.out("mokutil --sb-state") == "SecureBoot enabled"
    assert not guest.succeeds("modprobe nvidia")


@pytest.mark.parametrize("key, says", [
    ("stranger", "is not among the kernel's keys"),
    ("namesake", "is not the key of that name"),
])
def test_a_key_that_is_not_enrolled_is_refused_before_the_drain(guest, key, says):
    install(guest, key, NEW)
    guest.await_status("the refusal", lambda s: (
        s["remedy"] == "manual" and any(says in finding["message"] for finding in s["findings"])))
    assert f"mokutil --import {CERTIFICATE}" in refusal(guest)["advice"]
    assert guest.run("lockstepctl repair --wait", check=False).returncode != 0
    assert_undisturbed(guest)
    # The kernel checks the signature before it notices that a module of that name is loaded.
    assert "Key was rejected" in guest.run("insmod $(modinfo -n nvidia)", check=False).stderr


def test_an_enrolled_key_ends_the_refusal_with_a_reload(guest):
    boot = guest.boot_id()
    install(guest, "namesake", NEW)
    guest.await_status("the refusal", lambda s: s["remedy"] == "manual")

    install(guest, "enrolled", NEW)
    guest.await_driver(NEW)
    assert guest.boot_id() == boot and guest.succeeds("test -e /run/drained; nvidia-smi")


def test_the_gate_refuses_a_package_whose_key_is_not_enrolled(guest):
    publish(guest, f"signed/stranger/{NEWEST}")
    gate(guest)
    print(guest.await_state("waiting", f"The kernel would refuse module {NEWEST}")["reason"])
    assert_undisturbed(guest)


def test_the_gate_refuses_a_build_whose_key_is_not_enrolled(guest):
    guest.run(f"cp /lab/signed/namesake/certificate {CERTIFICATE}")
    publish(guest, "dkms/535.300.01")
    gate(guest)
    print(guest.await_state("waiting", f"mokutil --import {CERTIFICATE}")["reason"])
    assert_undisturbed(guest)


def test_the_gate_installs_a_package_whose_key_is_enrolled(guest):
    publish(guest, f"signed/enrolled/{NEWEST}")
    gate(guest)
    guest.await_driver(NEWEST)
