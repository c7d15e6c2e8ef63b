"""Jobs under sshd and cron, a module from insmod, a full disk, a slow nvidia-smi."""
import pytest

from lab.common import wait_for
from lab.driver import install, NEW, OLD
from lab.guest import BUS_OBJECT

pytestmark = pytest.mark.slow

SMI = "/usr/local/bin/nvidia-smi"
LAUNCHERS = ("ssh", "cron", "atd", "queue")


def wrap_smi(guest, body):
    guest.write(SMI, f"#!/bin/sh\n{body}\nexec /usr/bin/nvidia-smi\n")
    guest.run(f"chmod +x {SMI}")


def show(guest, command):
    print(f"# lockstepctl {command}\n{(done := guest.on_terminal(f'NO_COLOR=1 lockstepctl {command}')).stdout}")
    return done


def test_jobs_under_sshd_cron_and_atd_are_ended_alone(guest):
    guest.write("/etc/cron.d/job", "* * * * * root rm /etc/cron.d/job; exec gpu-job >/dev/null\n")
    guest.run("""setsid -f gpu-job >/dev/null 2>&1
        systemctl start cron atd; echo 'exec gpu-job >/dev/null' | at now
        systemd-run --unit=queue -p KillMode=process sh -c 'gpu-job & exec sleep infinity'""")
    wait_for("the four jobs", lambda: guest.run("pgrep -cx gpu-job", check=False).stdout == "4\n", timeout=150)
    launchers = [guest.main_pid(unit) for unit in LAUNCHERS]

    guest.configure("StopUnits=ssh*")
    install(guest, NEW)
    status = guest.await_status("the blockers", lambda s: s["blockers"])
    show(guest, "status")
    assert {b["object"] for b in status["blockers"]} == {f"{unit}.service" for unit in LAUNCHERS}
    assert not [b for b in status["blockers"] if "StopUnits" in b["advice"]]

    assert show(guest, "repair --wait --stop-users --yes").returncode == 0
    assert [guest.main_pid(unit) for unit in LAUNCHERS] == launchers
    assert not guest.succeeds("pgrep -x -r S,R gpu-job")


def test_a_module_from_insmod_blocks_before_anything_is_stopped(guest):
    persistenced = guest.main_pid("nvidia-persistenced")
    guest.run("insmod /lab/standin/gdrdrv.ko; mknod -m 666 /dev/gdrdrv c 240 0")
    install(guest, NEW)
    [blocker] = guest.await_status("the blocker", lambda s: s["blockers"])["blockers"]
    show(guest, "plan")
    assert (blocker["code"], blocker["object"]) == ("module-not-reloadable", "gdrdrv")
    assert guest.main_pid("nvidia-persistenced") == persistenced

    guest.write("/etc/modprobe.d/gdrdrv.conf", "options gdrdrv major=241\n")
    guest.run("install -D -t /lib/modules/$(uname -r)/extra /lab/standin/gdrdrv.ko; depmod", timeout=600)
    guest.await_driver(NEW)
    assert guest.device("/dev/gdrdrv") == (241, 0, "666")
    assert guest.out("ls /sys/module/nvidia/holders").split() == ["gdrdrv", "nvidia_uvm"]


def test_services_that_a_cancel_left_dead_are_started_after_the_next_repair(guest):
    units = {"quick": "ExecStart=/usr/bin/gpu-job", "slow": "ExecStart=/bin/sh -c 'sleep 15; exec gpu-job'",
             "stubborn": "ExecStart=/usr/bin/sleep infinity\nExecStop=/bin/sh -c 'until rm /run/go; do sleep 1; done'"}
    for name, lines in units.items():
        guest.write(f"/run/systemd/system/model-{name}.service", f"[Service]\n{lines}\n")
    guest.run("systemctl start model-quick model-slow")
    wait_for("both on the GPU", lambda: "model-slow" in guest.out("lockstepctl users"))
    guest.run("systemctl start model-stubborn")
    guest.configure("Bridge=no\nStopUnits=model-*")
    install(guest, NEW)
    guest.await_state("quiescing", "Stopping model-stubborn")
    # Whichever order systemd listed them in, the cancel has to find these two down.
    guest.run("systemctl stop model-quick model-slow; lockstepctl cancel; touch /run/go")

    status = guest.await_state("idle", "paused")
    assert "Could not start again: model-quick.service." in status["last_repair"]["message"]
    wait_for("the slow one to die", lambda: guest.succeeds("systemctl is-failed model-slow"))
    show(guest, "status")
    assert {"model-quick.service", "model-slow.service"} <= set(guest.ctl("status")["to_start"])

    guest.run("touch /run/go; systemctl stop model-stubborn; lockstepctl resume")
    assert guest.await_driver(NEW)["to_start"] == []
    assert guest.run("systemctl is-active model-quick model-slow model-stubborn", check=False).stdout.split() == [
        "active", "active", "inactive"]


def test_a_timeout_of_nvidia_smi_passes_by_itself(guest):
    wrap_smi(guest, "mkdir /run/gpu-lockstep/hung-once 2>/dev/null && sleep 600")
    guest.run("systemctl reload gpu-lockstep")
    wait_for("the finding", lambda: "did not end in time" in guest.log(), timeout=120)
    assert guest.await_driver(OLD)["findings"] == []


@pytest.mark.parametrize("method", ["Check", "PackagesChanged"])
def test_a_steady_caller_does_not_starve_a_slow_probe(guest, method):
    wrap_smi(guest, "sleep 4")
    guest.run(f"systemd-run --collect --unit=caller sh -c 'while sleep 3; do busctl call {BUS_OBJECT} {method} & done'")
    install(guest, NEW)
    guest.await_driver(NEW)
    assert guest.out(f"busctl call {BUS_OBJECT} Check") == 'ssa(ssss) "ok" "none" 0'


def test_a_full_disk_is_said_and_loses_nothing(guest):
    state, metrics = "/var/lib/gpu-lockstep", "/var/lib/prometheus/node-exporter"
    # On the bridge the verdict would stay ok, and stale metrics would not show.
    guest.configure("Bridge=no")
    guest.run(f"""systemctl stop gpu-lockstep; mkdir -p {metrics}
        mount -t tmpfs -o size=256k none {state}; mount -t tmpfs -o size=64k none {metrics}
        systemctl start gpu-lockstep
        until grep -qs 'verdict="ok"}} 1' {metrics}/*.prom; do sleep 0.5; done
        for folder in {state} {metrics}; do cat /dev/zero >$folder/filler || true; done""")

    refused = show(guest, "pause audit")
    assert refused.returncode == 1 and "No space left on device" in refused.stdout
    install(guest, NEW)
    guest.await_status("the mismatch", lambda s: s["verdict"] == "mismatch" and s["paused"])
    show(guest, "status")
    assert 'verdict="ok"} 1' not in guest.run(f"cat {metrics}/*.prom", check=False).stdout

    guest.run(f"rm {state}/filler {metrics}/filler")
    guest.await_status("the disk's warnings to go", lambda s: [w["code"] for w in s["warnings"]] == ["no-way-back"])
    guest.run("systemctl restart gpu-lockstep")
    assert guest.ctl("status")["pause_reason"] == "audit"

    heartbeat = f"grep ^gpu_lockstep_heartbeat {metrics}/*.prom"
    first = guest.out(heartbeat)
    wait_for("the next heartbeat", lambda: guest.out(heartbeat) != first, timeout=90, interval=3)
    guest.run("lockstepctl resume")
    guest.await_driver(NEW)
