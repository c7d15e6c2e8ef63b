"""NVIDIA's real module, NVML, libcuda and nvidia-smi, in Debian's real layout. Only the GPU is missing."""
from lab import driver, rollout
from lab.bridge import KEPT
from lab.common import wait_for
from lab.guest import DROP_IN, Guest
from lab.image import Image
from lab.real_dkms import dkms_payload, replace_make
from lab.real_driver import real_packages
from lab.stages import await_bridged

BRIDGE = "/run/gpu-lockstep/bridge"
NVSWITCH_CLASS = "0x068000"
# Prints which NVML a new process gets, and what nvmlInit says.
NVML_VERSION = r"""python3 -c '
import ctypes, re
code = ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2()
print(re.search(r"libnvidia-ml\S+", open("/proc/self/maps").read())[0], code)'"""
PACKAGES = "dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\\n'; apt-mark showauto"


def show(guest, command):
    done = guest.run(f"{command} 2>&1", timeout=300, check=False)
    print(f"\n# {command}\n{done.stdout}[exit {done.returncode}]", flush=True)
    return done


def test_a_real_mismatch_is_bridged_and_reloaded_and_the_kept_module_loads_again():
    """With no GPU, no version can pass validation."""
    image = Image()
    folders = real_packages(image)
    old, new = ((folder / "version").read_text() for folder in folders)
    payload = {"old": folders[0], "new": folders[1], "lab-gpu.ko": driver.gpu_module(image),
               "gpu-lockstep.deb": driver.our_package("deb")}

    with Guest(image, payload) as guest:
        # The module loads only if it finds a device, and would read a GPU's registers.
        driver.plug_in_gpu(guest, f"pci_class={NVSWITCH_CLASS}")
        # The packages would rebuild it several times, at minutes each in emulation.
        guest.write("/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no\n")
        guest.run(f"{driver.APT} --no-install-recommends install /lab/old/*.deb", timeout=1800)
        guest.run("modprobe nvidia-uvm; nvidia-modprobe -c0 -u; nvidia-smi || true", timeout=300)
        guest.run("systemd-run --collect --unit=holder sh -c 'exec sleep infinity </dev/nvidiactl'")
        guest.write(DROP_IN, "[Repair]\nValidateTimeout=30s\n[Packages]\nRollback=no\n")
        guest.run(f"{driver.APT} install /lab/gpu-lockstep.deb", timeout=600)
        assert guest.ctl("check")["versions"] == {"loaded": old, "on_disk": old, "libraries": old}
        guest.run(f"until [ -e {KEPT}/{old}/kept.json ]; do sleep 1; done")
        before = show(guest, "nvidia-smi -L")

        guest.run(f"{driver.APT} --no-install-recommends install /lab/new/*.deb", timeout=1800)
        assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{old}", "999"]

        guest.run("lockstepctl bridge off")
        smi = show(guest, "nvidia-smi")
        assert smi.returncode == 18 and "Driver/library version mismatch" in smi.stdout

        assert show(guest, "lockstepctl check").returncode == 3
        diagnosis = guest.ctl("check")
        assert (diagnosis["verdict"], diagnosis["remedy"]) == ("mismatch", "reload")
        assert diagnosis["versions"] == {"loaded": old, "on_disk": new, "libraries": new}

        # With no GPU, it fails as it did before the upgrade, and no longer for the mismatch.
        assert "The bridge is up" in show(guest, "lockstepctl bridge").stdout
        bridged = show(guest, f"{guest.ctl('status')['bridge']['nvidia_smi']} -L")
        assert (bridged.returncode, bridged.stdout) == (before.returncode, before.stdout) and before.returncode != 18
        assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{old}", "999"]
        show(guest, f"find {KEPT} -type f")

        assert "/dev/nvidiactl, in holder.service" in show(guest, "lockstepctl users").stdout
        guest.await_status("the holder to block", lambda s: "holder.service" in [b["object"] for b in s["blockers"]])
        guest.run("systemctl stop holder")

        wait_for("the reload", lambda: "The state is validating" in guest.journal(), timeout=600, interval=2)
        status = guest.await_status("validation to fail", lambda s: s["state"] == "failed")
        assert show(guest, "cat /sys/module/nvidia/version /sys/module/nvidia_uvm/version").stdout.split() == [new, new]
        assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{new}", "999"]
        smi = show(guest, "nvidia-smi -L")
        show(guest, "lockstepctl status")
        assert smi.returncode not in (0, 18)
        assert f"nvidia-smi is there, and exited {smi.returncode}" in status["reason"]
        assert smi.stdout.strip() and " ".join(smi.stdout.split()) in status["reason"]

        verify = show(guest, "lockstepctl verify")
        assert "cuInit gave error 999 (CUDA_ERROR_UNKNOWN)" in verify.stdout
        assert "nvmlInit_v2 gave error 999 (Unknown Error)" in verify.stdout
        assert verify.returncode == 3 and "Verify=no" in verify.stdout

        # Debian's rules give the module the options of its file's name and of its own.
        guest.write("/etc/modprobe.d/lab.conf",
                    "options nvidia-current NVreg_DeviceFileGID=44\noptions nvidia NVreg_DeviceFileUID=7\n")
        assert not guest.succeeds(f"test -e {rollout.SAVED}")
        guest.run("lockstepctl rollback")
        guest.await_status("the old driver to fail too",
                           lambda s: (s["state"], s["versions"]["loaded"]) == ("failed", old), timeout=180)
        show(guest, "lockstepctl status")

        assert show(guest, "cat /sys/module/nvidia/version /sys/module/nvidia_uvm/version").stdout.split() == [old, old]
        assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{old}", "999"]
        assert guest.out("grep -E 'DeviceFile.ID' /proc/driver/nvidia/params").split()[1::2] == ["7", "44"]
        again = show(guest, f"{BRIDGE}/bin/nvidia-smi -L")
        assert (again.returncode, again.stdout) == (before.returncode, before.stdout)
        assert guest.out("modinfo -F version nvidia-current") == new


def assert_runs(guest, version):
    """nvmlInit gives 999 for want of a GPU, and would give 18 if the library and the module differed."""
    modules = "cat /sys/module/nvidia/version /sys/module/nvidia_uvm/version; modinfo -F version nvidia-current"
    assert show(guest, modules).stdout.split() == [version] * 3
    assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{version}", "999"]
    assert show(guest, "dkms status").stdout == f"nvidia-current/{version}, {guest.image.release}, x86_64: installed\n"


def test_the_real_packages_go_through_the_gate_and_back():
    """The host has no nvidia-smi, which fails without a GPU. So validation asks only for the right module."""
    image = Image()
    (old, new), payload = dkms_payload(image)
    payload |= {"lab-gpu.ko": driver.gpu_module(image), "gpu-lockstep.deb": driver.our_package("deb")}

    with Guest(image, payload) as guest:
        driver.plug_in_gpu(guest, f"pci_class={NVSWITCH_CLASS}")
        replace_make(guest)
        guest.write("/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no\n")
        guest.write("/etc/apt/apt.conf.d/60lab",
                    'Unattended-Upgrade::Origins-Pattern { "origin=Lab"; };\nAPT::Sandbox::User "root";\n')
        rollout.publish(guest, f"/lab/{old}/repository")
        guest.run(f"{driver.APT} --no-install-recommends install nvidia-kernel-dkms libcuda1 libnvidia-ml1",
                  timeout=1800)
        guest.run("modprobe nvidia-uvm; nvidia-modprobe -c0 -u; nvidia-modprobe -c255", timeout=300)
        guest.run("systemd-run --collect --unit=holder sh -c 'exec sleep infinity </dev/nvidiactl'")

        guest.write(DROP_IN, "[Packages]\nUpgrades=gate\n")
        guest.run(f"{driver.APT} install /lab/gpu-lockstep.deb", timeout=600)
        guest.run(f"until [ -e {rollout.SAVED}/{old}/set.json ]; do sleep 2; done", timeout=900)
        assert_runs(guest, old)
        assert "/dev/nvidiactl, in holder.service" in show(guest, "lockstepctl users").stdout
        as_found = guest.out(PACKAGES)

        # From here on, the old packages are only in the saved set.
        guest.run("lockstepctl pause")
        rollout.publish(guest, f"/lab/{new}/repository")
        guest.run("unattended-upgrade", timeout=900)
        guest.await_status("the survey", lambda s: s["pending"] and s["pending"]["version"] == new, timeout=1200)
        assert guest.out(PACKAGES) == as_found
        assert_runs(guest, old)

        # The host has no scheduler, so the install does not wait for the holder.
        guest.run("lockstepctl resume")
        await_bridged(guest, new, "holder.service", timeout=1200)
        show(guest, "lockstepctl status")
        assert show(guest, NVML_VERSION).stdout.split() == [f"libnvidia-ml.so.{old}", "999"]

        before = rollout.last_id(guest)
        guest.run("systemctl stop holder")
        status = rollout.await_end(guest, before)
        assert (status["state"], status["last_repair"]["result"]) == ("idle", "repaired"), status["reason"]
        assert_runs(guest, new)
        assert "Reused the test build" in guest.out(f"cat /var/lib/dkms/nvidia-current/{new}/*/*/log/make.log")

        guest.await_status("the way back", lambda s: s["way_back"] == old, timeout=900)
        assert guest.ctl("rollback --wait")["result"] == "rolled-back"
        assert_runs(guest, old)
        assert guest.out(PACKAGES) == as_found

        # The new driver is still on offer, and stays out.
        guest.await_state("idle", f"approve {new}", timeout=900)
        show(guest, "lockstepctl status; lockstepctl history")
