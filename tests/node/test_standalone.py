"""A host with no kubelet."""
import time

import pytest

from lab import driver
from lab.common import wait_for
from lab.driver import APT, install, loaded, NEW, OLD, UVM_MAJORS
from lab.guest import AS_NOBODY, BUS_OBJECT
from lab.stages import await_bridged

HOOK = "/etc/apt/apt.conf.d/80gpu-lockstep"
PIN = "/sys/module/lab_gpu/parameters/pin"
PIN_DROP_IN = "/run/systemd/system/gpu-lockstep-reload.service.d/pin.conf"


def start_job(guest):
    guest.run("systemd-run --collect --unit=job gpu-job")
    wait_for("the job to open the GPU", lambda: "job.service" in guest.out("lockstepctl users"))


def codes(diagnosis):
    return [finding["code"] for finding in diagnosis["findings"]]


def test_installing_starts_the_service(guest):
    assert guest.out("systemctl is-enabled gpu-lockstep") == "enabled"
    assert f'Status: "ok: driver {OLD}"' in guest.out("systemctl status gpu-lockstep")
    assert guest.out(f"busctl get-property {BUS_OBJECT} Verdict State Paused") == 's "ok"\ns "idle"\nb false'
    assert guest.ctl("repair --wait")["result"] == "not-needed"


def test_a_user_may_look_and_change_nothing(guest):
    assert "Verdict: ok" in guest.out(f"{AS_NOBODY} lockstepctl status")
    assert "Verdict: ok" in guest.out(f"{AS_NOBODY} lockstepctl check")
    assert "Only root" in guest.run(f"{AS_NOBODY} lockstepctl pause", check=False).stderr
    assert guest.run(f"{AS_NOBODY} lockstepctl users", check=False).returncode == 4


@pytest.mark.slow
def test_with_no_bridge_an_unattended_upgrade_is_a_mismatch_and_is_repaired(guest):
    guest.configure("Bridge=no")
    guest.run("mkdir -p /etc/cdi; nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
    before = guest.main_pid("nvidia-persistenced")
    guest.run("unattended-upgrade", timeout=900)
    guest.await_driver(NEW)

    log = guest.log()
    assert log.count(f"The verdict is mismatch: module {OLD}, libraries {NEW}.") == 1
    assert "came with the upgrade of" in log and "exited 18" in log
    assert "would load" not in log, "the run was judged halfway"
    assert guest.main_pid("nvidia-persistenced") not in ("0", before)
    assert guest.out("cat /sys/module/nvidia_uvm/version") == NEW and guest.succeeds("nvidia-smi")
    assert [guest.device(f"/dev/{name}")[:2] for name in ("nvidia0", "nvidia-uvm", "char/195:255")] == [
        (195, 0), (UVM_MAJORS[NEW], 0), (195, 255)]
    assert guest.out(f"cd /dev/char; echo {UVM_MAJORS[OLD]}:* {UVM_MAJORS[NEW]}:*").split() == [
        f"{UVM_MAJORS[OLD]}:*", f"{UVM_MAJORS[NEW]}:0", f"{UVM_MAJORS[NEW]}:1"]
    assert NEW in guest.out("cat /etc/cdi/nvidia.yaml")
    assert OLD in guest.out("cat /var/lib/gpu-lockstep/cdi/nvidia.yaml")
    assert f'Status: "ok: driver {NEW}"' in guest.out("systemctl status gpu-lockstep")


def test_a_running_job_blocks_by_name_and_is_not_harmed(guest):
    start_job(guest)
    job, persistenced = guest.main_pid("job"), guest.main_pid("nvidia-persistenced")
    install(guest, NEW)

    status = await_bridged(guest, NEW, "job.service")
    assert [(b["code"], b["object"]) for b in status["blockers"]] == [("process", "job.service")]
    assert guest.ctl("plan")["blockers"] == status["blockers"]
    assert "bridge" in guest.out("systemctl show --value -p StatusText gpu-lockstep")
    time.sleep(8)
    assert guest.log().count(f"gpu-job (PID {job})") == 1
    assert (guest.main_pid("job"), guest.main_pid("nvidia-persistenced")) == (job, persistenced)

    guest.run("systemctl stop job")
    guest.await_driver(NEW)


@pytest.mark.slow
def test_a_failed_unload_puts_everything_back(guest):
    # At the last moment, after the daemon has seen the driver free.
    guest.write(PIN_DROP_IN, f"[Service]\nExecStartPre=/bin/sh -c 'echo 1 >{PIN}'\n")
    guest.run("systemctl daemon-reload")
    install(guest, NEW)

    status = guest.await_status("the attempt to be undone", lambda s: "tried again" in (s["reason"] or ""))
    assert status["last_repair"]["result"] == "backed-out" and "nvidia is still in use" in status["reason"]
    assert guest.out("cat /sys/module/nvidia/version /sys/module/nvidia_uvm/version").split() == [OLD, OLD]
    assert guest.succeeds("systemctl is-active nvidia-persistenced")

    guest.run(f"rm {PIN_DROP_IN}; systemctl daemon-reload; echo 0 >{PIN}")
    assert "Result: repaired" in guest.out("lockstepctl repair --wait")


@pytest.mark.slow
def test_stop_units_and_a_service_that_the_upgrade_stopped(guest):
    guest.write("/run/systemd/system/model.service", "[Service]\nExecStart=/usr/bin/gpu-job\n")
    guest.run("touch /etc/lab-like-ubuntu; systemctl start model")
    guest.configure("StopUnits=model")
    install(guest, NEW)
    guest.await_driver(NEW)

    assert guest.out("systemctl is-active model nvidia-persistenced").split() == ["active", "active"]
    wait_for("the model on the new driver", lambda: NEW in guest.out("journalctl -u model -n 1"))


@pytest.mark.slow
def test_a_service_that_a_person_stopped_stays_stopped(guest):
    guest.run("systemctl stop nvidia-persistenced; sleep 4")
    install(guest, NEW)
    guest.await_driver(NEW)
    assert not guest.succeeds("systemctl is-active nvidia-persistenced")


@pytest.mark.slow
def test_a_unit_that_would_be_stopped_too_blocks(guest):
    guest.run("systemd-run --collect --unit=needy -p Requires=nvidia-persistenced.service sleep infinity")
    install(guest, NEW)
    assert guest.await_status("the blocker", lambda s: s["blockers"])["blockers"][0]["object"] == "needy.service"
    guest.run("systemctl stop needy")
    guest.await_driver(NEW)


def test_check_loads_nothing_and_the_service_does(guest):
    guest.run("lockstepctl pause; systemctl stop nvidia-persistenced; rmmod nvidia_uvm")
    guest.write("/usr/local/bin/nvidia-smi", "#!/bin/sh\nmodprobe nvidia-uvm\nexec /usr/bin/nvidia-smi\n")
    guest.run("chmod +x /usr/local/bin/nvidia-smi")
    assert codes(guest.ctl("check")) == ["uvm-unavailable"]

    # With this helper, the first job would load it.
    guest.run("install -m 4755 /usr/bin/true /usr/bin/nvidia-modprobe")
    assert guest.ctl("check")["verdict"] == "ok" and not guest.succeeds("test -e /sys/module/nvidia_uvm")

    guest.run("rm /usr/local/bin/nvidia-smi /usr/bin/nvidia-modprobe")
    wait_for("the module to go", lambda: guest.succeeds("rmmod nvidia; rm /dev/nvidia*"))
    assert guest.ctl("check")["remedy"] == "load" and not guest.succeeds("test -e /sys/module/nvidia")
    guest.await_status("the service to notice", lambda s: s["remedy"] == "load")

    guest.run("lockstepctl resume")
    assert guest.ctl("repair --wait")["result"] == "repaired"
    assert loaded(guest) == OLD and guest.succeeds("test -c /dev/nvidia-uvm; systemctl start nvidia-persistenced")


def test_a_stale_device_node_is_refreshed_under_a_running_job(guest):
    start_job(guest)
    job = guest.main_pid("job")
    guest.run("rm /dev/nvidia-uvm; mknod -m 660 /dev/nvidia-uvm c 99 0")
    assert codes(guest.ctl("check")) == ["device-nodes-stale"]
    assert guest.ctl("repair --wait")["result"] == "repaired"
    assert guest.device("/dev/nvidia-uvm") == (UVM_MAJORS[OLD], 0, "660")
    assert guest.main_pid("job") == job


@pytest.mark.parametrize("body, says", [
    ("echo Unable to determine the device handle; exit 15", 'exited 15: "Unable to determine the device handle"'),
    pytest.param("exec sleep 600", "did not end in time", marks=pytest.mark.slow),
])
def test_a_failing_nvidia_smi_is_quoted(guest, body, says):
    guest.write("/usr/local/bin/nvidia-smi", f"#!/bin/sh\n{body}\n")
    guest.run("chmod +x /usr/local/bin/nvidia-smi")
    diagnosis = guest.ctl("check")
    assert (diagnosis["verdict"], diagnosis["remedy"], codes(diagnosis)) == ("broken", "manual", ["smi-failed"])
    assert says in diagnosis["findings"][0]["message"]


@pytest.mark.slow
def test_a_report_of_a_live_host_gives_the_same_diagnosis(guest):
    guest.run("systemctl stop gpu-lockstep")
    install(guest, NEW)

    live = guest.ctl("check")
    guest.run("cd /tmp; lockstepctl report report.tar.gz; mkdir unpacked; tar -C unpacked -xf report.tar.gz")
    assert codes(live) == ["library-module-mismatch", "smi-failed"]
    assert guest.ctl("check --root /tmp/unpacked") == {**live, "findings": live["findings"][:1]}

    # That upgrade sent no event, so this is found at start-up.
    guest.run("systemctl start gpu-lockstep")
    guest.await_driver(NEW)


@pytest.mark.slow
def test_a_run_installer_is_followed_to_its_end(guest):
    guest.write("/tmp/nvidia-installer", f"""#!/bin/sh -e
        dpkg-deb --fsys-tarfile /lab/standin/deb/{NEW}/libnvidia-compute.deb | tar -C / -xh
        rm /usr/lib/x86_64-linux-gnu/lib*.so.{OLD}; ldconfig; sleep 8
        dpkg-deb --fsys-tarfile /lab/standin/deb/{NEW}/linux-modules-nvidia.deb | tar -C / -xh; depmod; sleep 3
        """)
    guest.run("chmod +x /tmp/nvidia-installer; /tmp/nvidia-installer")
    guest.await_driver(NEW)
    assert "nvidia-installe (PID" in guest.log() and "would load" not in guest.log()
    install(guest, NEW)
    guest.await_driver(NEW)


@pytest.mark.slow
def test_akmods_builds_after_the_transaction(guest):
    guest.run(f"""mkdir -p /run/akmods; exec 9>/run/akmods/akmods.lock; flock 9
        dpkg -i /lab/standin/deb/{NEW}/libnvidia-compute.deb; sleep 6
        dpkg -i /lab/standin/deb/{NEW}/linux-modules-nvidia.deb; sleep 3""")
    guest.await_driver(NEW)
    assert "holds /run/akmods/akmods.lock" in guest.log() and "would load" not in guest.log()


@pytest.mark.slow
def test_the_reload_outlives_the_daemon(guest):
    guest.write("/etc/modprobe.d/slow.conf", "install nvidia sleep 15; modprobe --ignore-install nvidia\n")
    install(guest, NEW)
    wait_for("the unload", lambda: "Loading driver" in guest.log(), timeout=180)

    assert "gpu-lockstep" in guest.out("systemd-inhibit --list --no-legend")
    assert "frontend lock" in guest.run("dpkg --configure -a", check=False).stderr
    guest.run("systemctl kill --signal=KILL gpu-lockstep")
    guest.await_driver(NEW)
    assert guest.log().count("Unloading driver") == 1 and guest.succeeds("systemctl is-active nvidia-persistenced")


@pytest.mark.slow
def test_a_stale_initramfs_is_rebuilt(guest):
    guest.run("echo nvidia >>/etc/initramfs-tools/modules; update-initramfs -u", timeout=900)
    install(guest, NEW)
    guest.await_status("the refresh", lambda s: (s["state"], s["remedy"], s["versions"]["loaded"]) == (
        "idle", "none", NEW), timeout=900)
    assert "The next boot would load module" in guest.log() and not guest.ctl("check")["findings"]


@pytest.mark.slow
def test_the_scan_does_not_wait_for_a_dead_file_server(guest):
    """As on a hard NFS mount, anything that asks this file system's server waits for ever."""
    guest.write("/tmp/dead-mount", (driver.STANDIN.parent / "dead_mount.py").read_text())
    guest.run("modprobe fuse; systemd-run --collect --unit=dead python3 /tmp/dead-mount")
    wait_for("the mount", lambda: guest.succeeds("test -e /run/dead-pid"))
    assert guest.run("timeout -s KILL 3 stat -L /proc/$(cat /run/dead-pid)/fd/*", check=False).returncode == 137
    assert "nvidia-persistenced" in guest.out("lockstepctl users", timeout=30)


@pytest.mark.slow
def test_the_hook_wakes_the_daemon_and_never_fails(guest):
    reinstall = f"{APT} install --reinstall /lab/standin/deb/{OLD}/libnvidia-compute.deb"
    guest.run(f"rm -f /run/gpu-lockstep/packages-changed; {reinstall}; test -e /run/gpu-lockstep/packages-changed")

    pid = guest.main_pid("gpu-lockstep")
    guest.run(f"kill -STOP {pid}; {reinstall}; kill -CONT {pid}", timeout=120)
    done = guest.run(f"systemctl stop gpu-lockstep; rm -r /run/gpu-lockstep; {reinstall}")
    assert "gpu-lockstep" not in done.stdout + done.stderr
    assert "The service is not running" in guest.run("lockstepctl status", check=False).stderr


@pytest.mark.slow
def test_removal_leaves_no_hook(guest):
    assert "gpu-lockstep" in guest.out("apt-config dump")
    guest.run(f"{APT} remove gpu-lockstep")
    assert "gpu-lockstep" not in guest.out("apt-config dump") and not guest.succeeds(f"test -L {HOOK}")
    assert not guest.succeeds("systemctl is-active gpu-lockstep")

    guest.run(f"{APT} purge gpu-lockstep")
    assert not guest.succeeds("ls -d /var/lib/gpu-lockstep || ls /etc/gpu-lockstep/gpu-lockstep.conf")
    guest.run(f"{APT} install /lab/gpu-lockstep.deb")
    guest.await_driver(OLD)
