"""A host that several people use, with no settings: what must not be ended, and what they must not read."""
import time

import pytest

from lab.common import wait_for
from lab.driver import install, loaded, NEW, OLD
from lab.guest import AS_NOBODY, BUS_OBJECT

SECRET = "s3cr3t"

pytestmark = pytest.mark.slow


def start_transient_job(guest):
    guest.run("systemd-run --collect --unit=train gpu-job")
    wait_for("the job to open the GPU", lambda: "train.service" in guest.out("lockstepctl users"))
    return guest.main_pid("train")


def test_a_transient_service_is_not_stopped_with_the_promise_of_a_restart(guest):
    job = start_transient_job(guest)
    guest.configure("StopUnits=train.service")
    install(guest, NEW)
    guest.await_state("waiting", "Its unit is transient")
    assert guest.main_pid("train") == job

    done = guest.run("lockstepctl repair --stop-users --wait", timeout=600)
    print(done.stderr, done.stdout)
    assert f"end gpu-job (PID {job}), and not start it again" in done.stderr
    assert loaded(guest) == NEW and "Could not start" not in done.stdout


def test_a_reboot_lists_the_work_that_it_ends_and_asks(guest):
    guest.run("systemd-run --collect --unit=crunch --uid=nobody sleep infinity;"
              "systemd-run --scope --unit=screen setsid -f tail -f /dev/null >/dev/null 2>&1")
    boot = guest.boot_id()

    screen = guest.on_terminal("lockstepctl repair --reboot", typed="n\n").stdout
    print(screen)
    assert f"sleep (PID {guest.main_pid('crunch')}) of nobody, in crunch.service" in screen
    assert "of root, in screen.scope" in screen and "persistenced" not in screen and "lockstepctl" not in screen
    assert "Go on?" in screen and "Nothing was requested" in screen
    assert guest.ctl("status")["armed"] == [] and guest.boot_id() == boot


def test_a_module_that_somebody_has_removed_stays_out(guest):
    guest.run("systemctl stop nvidia-persistenced")
    wait_for("the module to go", lambda: guest.succeeds("modprobe -r nvidia_uvm nvidia"))
    guest.await_state("idle", "Somebody has unloaded")
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status").stdout)

    # A module that has never been loaded in this boot would be after 30 seconds.
    time.sleep(40)
    assert not guest.succeeds("test -e /sys/module/nvidia")
    assert guest.ctl("repair --wait")["result"] == "repaired" and loaded(guest) == OLD


def test_details_are_for_root_and_the_inspect_grant(guest):
    def seen_by_others():
        return guest.out(f"""{AS_NOBODY} sh -c 'lockstepctl status; lockstepctl plan; systemctl status -n0 gpu-lockstep
            busctl introspect --full {BUS_OBJECT}; grep -rs . /run/gpu-lockstep --exclude-dir=modules; true'""")

    job = start_transient_job(guest)
    guest.hook("site", "may-start", f"echo token={SECRET}; exit 75")
    install(guest, NEW)
    guest.await_state("waiting", f"PID {job}")
    print(seen := seen_by_others())
    assert "A process uses the driver" in seen and f"PID {job}" not in seen and "train" not in seen

    guest.run("systemctl stop train")
    guest.await_state("waiting", SECRET)
    assert "hook-waiting" in (seen := seen_by_others()) and SECRET not in seen
    assert SECRET in guest.out(f"busctl get-property {BUS_OBJECT} Reason")
    assert SECRET in guest.run("lockstepctl plan", check=False).stdout

    guest.write("/etc/polkit-1/rules.d/lab.rules", 'polkit.addRule(function(action, subject) { if (action.id == '
                '"io.gpu_lockstep.inspect" && subject.user == "nobody") return polkit.Result.YES; });\n')
    # Before polkit 121, Debian and Ubuntu read only this kind.
    guest.write("/etc/polkit-1/localauthority/50-local.d/lab.pkla",
                "[lab]\nIdentity=unix-user:nobody\nAction=io.gpu_lockstep.inspect\nResultAny=yes\n")
    wait_for("the grant", lambda: SECRET in guest.run(f"{AS_NOBODY} lockstepctl status", check=False).stdout)

    guest.run("rm /etc/gpu-lockstep/hooks.d/site")
    guest.await_driver(NEW)
