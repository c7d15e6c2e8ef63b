"""Hooks, history, metrics and doctor, with the real daemon."""
import json
import re
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from lab import programs
from lab.common import finished_files, run, SOURCE, stop, wait_for, without_inotify, write
from lab.host import lockstepctl, NEW, OLD
from lab.rig import container, GPU

MIG = "proc/driver/nvidia/capabilities/gpu0/mig/gi1/access"


def call(rig, method):
    return run("dbus-send", "--system", "--print-reply", "--dest=io.gpu_lockstep.Manager1", "/io/gpu_lockstep/Manager1",
               f"io.gpu_lockstep.Manager1.{method}", env=rig.environment).stdout


def metrics(rig):
    text = (rig.folder / "run/gpu-lockstep.prom").read_text()
    run(programs.promtool(), "check", "metrics", input=text)
    return dict(line.removeprefix("gpu_lockstep_").rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")


@pytest.mark.slow
def test_each_phase_can_hold_a_repair_up(rig):
    rig.add_pod("train-holder")
    rig.hook("10-gate", "may-start drain loaded validate",
             f'[ -e {rig.folder}/$1 ] || {{ echo "no $1 for $LOCKSTEP_NODE"; exit 75; }}')
    rig.hook("20-log", "drain restore", f'echo "$1 $LOCKSTEP_REMEDY $LOCKSTEP_RESULT" >>{rig.folder}/phases')
    rig.hook("30-off~", "may-start", "exit 1")
    rig.upgrade()
    rig.start("DrainTimeout=2s")

    for state, phase in (("waiting", "may-start"), ("draining", "drain"), ("validating", "loaded"),
                         ("validating", "validate")):
        rig.await_state(state, f'exited 75: "no {phase} for {rig.name}"')
        if phase == "drain":
            rig.closing.wait(3)
        assert ("train-holder" in rig.pods()) == (state != "validating") and rig.status()["state"] == state
        (rig.folder / phase).touch()

    rig.await_healthy()
    assert (rig.folder / "phases").read_text() == "drain reload \nrestore reload repaired\n"


def test_a_drain_hook_that_fails_undoes_the_attempt(rig):
    rig.add_pod("train-holder")
    rig.hook("slurm", "drain restore", f'[ $1 = restore ] && echo $LOCKSTEP_RESULT >{rig.folder}/restored')
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "The drain hooks did not pass")
    rig.assert_as_found()
    assert "train-holder" in rig.pods() and (rig.folder / "restored").read_text() == "backed-out\n"


def test_a_restore_hook_that_fails_after_a_cancel_is_named(rig):
    rig.hook("slurm", "drain restore", "exit 75")
    rig.upgrade()
    rig.start()
    rig.await_state("draining", "exited 75")
    call(rig, "Cancel")

    message = wait_for("the cancel", lambda: rig.status()["last_repair"], timeout=120)["message"]
    assert "Could not start again: the restore hooks." in message and "tried again" not in message


@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_hook_that_others_can_write_is_refused(rig, what):
    hook = rig.hook("mine", "may-start", f"touch {rig.folder}/ran")
    (hook if what == "file" else hook.parent).chmod(0o775)
    rig.upgrade()
    rig.start()
    assert rig.await_state("waiting", "can be changed by others than root")["blockers"][0]["code"] == "hook-refused"
    assert not (rig.folder / "ran").exists()


@pytest.mark.parametrize("restores", [True, False])
def test_mig_instances_are_compared_afterwards(rig, restores):
    def reload():
        rig.host.remove("proc/driver/nvidia/capabilities")
        return rig.reload()

    rig.host.write(MIG, "")
    rig.on_operation = reload
    rig.upgrade()
    rig.start("[Repair]\nValidateTimeout=3s")
    rig.await_state("waiting", "would lose the MIG instance gpu0/mig/gi1")

    rig.hook("mig", "loaded", f"mkdir -p {rig.host.root / MIG}" if restores else "true")
    rig.ctl("repair")
    if restores:
        rig.await_healthy()
    else:
        rig.await_state("failed", "Of 1 MIG instances")


def test_the_mig_manager_is_waited_for(rig):
    def reload():
        rig.host.remove("proc/driver/nvidia/capabilities")
        return rig.reload()

    rig.patch(labels={"nvidia.com/mig.config": "all-1g.5gb", "nvidia.com/gpu.deploy.mig-manager": "true"})
    rig.host.write(MIG, "")
    rig.on_operation = reload
    rig.upgrade()
    rig.start()
    rig.await_state("restoring", "0 are back")
    assert rig.is_cordoned() and rig.node()["metadata"]["labels"]["nvidia.com/gpu.deploy.mig-manager"] == "true"
    rig.host.write(MIG, "")
    rig.await_healthy()


def test_stop_users_spares_a_job_that_came_later(rig):
    rig.host.add_process(50, "early", cgroup="/system.slice/early.service", holds="/dev/nvidia0")
    rig.upgrade()
    rig.start("[Repair]\nBlackout=2000-01-01..2999-01-01")
    assert "stop early.service" in rig.ctl("repair", "--stop-users").stderr

    rig.host.add_process(51, "late", holds="/dev/nvidia0")
    rig.ctl("repair", "--now")
    assert [b["object"] for b in rig.await_state("waiting", "late (PID 51)")["blockers"]] == ["session-1.scope"]
    assert not rig.calls


def test_history_metrics_and_progress(rig):
    for name in ("slow-1", "slow-2"):
        rig.add_pod(name, containers=[container(**GPU)])
    rig.add_pod("bare-holder", bare=True)
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "no controller")
    blocked = metrics(rig)
    assert blocked['verdict{verdict="mismatch"}'] == blocked['blocker{code="bare-pod"}'] == "1"
    assert blocked[f'driver_info{{loaded="{OLD}",on_disk="{NEW}",libraries="{NEW}"}}'] == "1"
    assert int(blocked["blocked_since_timestamp_seconds"]) >= rig.status()["since"]

    rig.ctl("repair", "--evict-bare-pods")
    rig.await_state("draining", "Waiting for 2 pods")
    rig.closing.wait(1)
    rig.plane.api("DELETE", f"{rig.pods_path}?gracePeriodSeconds=0")
    rig.await_healthy()
    rig.restart()

    [entry] = json.loads(rig.ctl("history", "--json").stdout)["repairs"]
    assert [entry[key] for key in ("result", "remedy", "from", "to", "pods_moved")] == [
        "repaired", "reload", OLD, NEW, 3]
    assert "The loaded module is" in entry["cause"] and entry["seconds"]["draining"] >= 1
    assert f"{rig.namespace}/slow-1" in rig.ctl("history").stdout

    rig.await_healthy()
    after = metrics(rig)
    assert (after['repairs_total{result="repaired"}'], after["blocked_since_timestamp_seconds"]) == ("1", "0")
    assert int(after['repair_seconds_total{result="repaired"}']) >= 1

    rules = (SOURCE / "docs/examples/alerts.yml").read_text()
    declared = re.findall(r"^# TYPE (\w+)", (rig.folder / "run/gpu-lockstep.prom").read_text(), re.M)
    assert set() < set(re.findall(r"gpu_lockstep_\w+", rules)) <= set(declared)


@pytest.mark.parametrize("alert, series, step, values, at, fires", [
    ("GPUDriverFailing", 'verdict{verdict="mismatch"}', "1m", "1x60", "40m", True),
    ("GPUDriverFailing", 'verdict{verdict="mismatch"}', "1m", "1x20 0x40", "40m", False),
    ("GPUDriverNeedsPerson", "needs_person{}", "1m", "1x10", "7m", True),
    ("GPUDriverNeedsPerson", "needs_person{}", "1m", "0x10", "7m", False),
    ("GPUDriverRepairFailed", 'state{state="failed"}', "1m", "1x5", "2m", True),
    ("GPUDriverRepairBlocked", "blocked_since_timestamp_seconds{}", "1d", "1x20", "9d", True),
    ("GPUDriverRepairBlocked", "blocked_since_timestamp_seconds{}", "1d", "0x20", "9d", False),
    ("GPUDriverUpgradeOverdue", "upgrade_pending_since_timestamp_seconds{}", "1d", "1x20", "15d", True),
    ("GPULockstepMisconfigured", "configuration_valid{}", "1m", "0x30", "20m", True),
    ("GPULockstepStopped", "paused{}", "1m", "0x70", "100m", True),
    ("GPULockstepStopped", "paused{}", "10m", "0x3", "20h", True),
    ("GPULockstepStale", "heartbeat_timestamp_seconds{}", "1m", "60x60", "30m", True),
    ("GPULockstepStale", "heartbeat_timestamp_seconds{}", "1m", "0+60x60", "30m", False),
    ("GPULockstepWarning", 'warning{code="record-unsaved"}', "1m", "1x30", "20m", True),
])
def test_the_example_alerts(tmp_path, alert, series, step, values, at, fires):
    rules = SOURCE / "docs/examples/alerts.yml"
    run(programs.promtool(), "check", "rules", rules)
    run(programs.promtool(), "test", "rules", write(tmp_path / "tests.yml", json.dumps({
        "rule_files": [str(rules)], "evaluation_interval": step, "tests": [{
            "interval": step,
            "input_series": [{"series": f"gpu_lockstep_{series}".replace("{", '{instance="a",'), "values": values},
                             {"series": 'up{instance="a"}', "values": "1x200"}],
            "promql_expr_test": [{"expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})',
                                  "eval_time": at, "exp_samples": [{"labels": "{}", "value": 1}] * fires}]}]})))


def test_a_damaged_history_is_kept_aside(rig):
    write(rig.folder / "state/history.json", '{"entries": [')
    rig.start()
    assert rig.status()["state"] == "idle" and "no repair yet" in rig.ctl("history").stdout
    assert [path.read_text() for path in finished_files(rig.folder, "state/history.json.*")] == ['{"entries": [']


def test_a_rollback_that_an_earlier_release_stored_as_failed_is_read_as_one(rig):
    write(rig.folder / "state/history.json", json.dumps({
        "format": 1,
        "entries": [{"serial": 1, "id": "a", "time": 10 ** 15, "result": "failed", "rolled_back": False},
                    {"serial": 2, "id": "b", "time": 10 ** 15, "result": "failed", "rolled_back": True}],
        "totals": [{"result": "failed", "count": 3}], "rollback_totals": [{"result": "rolled-back", "count": 2}]}))
    rig.upgrade()
    rig.start()
    rig.await_result("repaired")
    rig.await_healthy()
    rig.restart()

    repairs = json.loads(rig.ctl("history", "--json").stdout)["repairs"]
    assert [repair["result"] for repair in repairs] == ["failed", "rolled-back", "repaired"]
    assert [metrics(rig)[f'repairs_total{{result="{result}"}}'] for result in ("failed", "rolled-back")] == ["3", "2"]


def test_the_bus_plans_with_the_pods(rig):
    rig.add_pod("bare-holder", bare=True)
    rig.upgrade()
    rig.start("[Repair]\nMode=report")
    plan = call(rig, "Plan")
    assert '"bare-holder"' in plan and '"bare-pod"' in plan and "boolean true" in plan


def test_doctor_asks_for_each_permission(plane, rig):
    def faults():
        done = lockstepctl("doctor", "--json", "--kubeconfig", rig.kubeconfig, env=rig.environment)
        return [check["message"] for check in json.loads(done.stdout)["checks"]
                if check["fix"] and check["name"] in ("credentials", "enrolment", "permission", "kured")]

    rig.start()
    assert faults() == []
    rig.add_daemon_set("kured")
    plane.unenrol()
    try:
        wait_for("the grants to go", lambda: len(faults()) >= 6)
        said = " ".join(faults())
        assert "may not list, watch, create, patch, delete configmaps in gpu-lockstep" in said
        assert "poddisruptionbudgets" in said and "only reports" in said and "outside our slots" in said
    finally:
        plane.enrol()


def test_doctor_warns_of_the_automatic_repair_of_eks(rig):
    def warnings():
        done = lockstepctl("doctor", "--json", "--kubeconfig", rig.kubeconfig, env=rig.environment)
        return [check["message"] for check in json.loads(done.stdout)["checks"] if check["name"] == "eks-repair"]

    rig.start()
    assert warnings() == []
    rig.add_daemon_set("eks-node-monitoring-agent")
    assert "10 minutes" in wait_for("the warning", warnings)[0]


def test_config_shows_the_policy_as_a_source(plane, rig):
    plane.set_policy(conf="[Repair]\nMode=report\nReboot=always")
    rig.host.write("etc/kubeconfig", plane.kubeconfig(None, {"server": rig.proxy.url, "certificate-authority": None}))
    rig.host.write("etc/gpu-lockstep/gpu-lockstep.conf",
                   "[Kubernetes]\nKubeconfig=/etc/kubeconfig\n[Repair]\nMode=auto")
    sources = {s["key"]: (s["value"], s["source"]) for s in rig.host.ask("config")[1]["settings"]}
    assert sources["Reboot"] == ("always", "ConfigMap kube-system/gpu-lockstep, gpu-lockstep.conf:3")
    assert sources["Mode"] == ("auto", "/etc/gpu-lockstep/gpu-lockstep.conf:4")


def test_a_mismatch_shows_before_a_large_module_has_been_read(rig):
    rig.start("[Repair]\nMode=report")
    assert '"ok"' in call(rig, "Check")

    # No probe may see the module while it is still small.
    rig.daemon.send_signal(signal.SIGSTOP)
    rig.host.install(NEW)
    with open(next(rig.host.root.glob("usr/lib/modules/**/nvidia.ko")), "ab") as module:
        module.write(bytes(2 << 20))
    rig.daemon.send_signal(signal.SIGCONT)
    call(rig, "PackagesChanged")

    assert rig.await_state("idle", "Mode=report")["remedy"] == "reload"
    log = rig.log()
    assert log.count("The verdict is mismatch") == 1
    assert log.index("The remedy follows") < log.index("A reload of the module fixes it")


def test_an_unchanged_module_is_not_unpacked_twice(rig):
    def check_by_hand():
        done = rig.ctl("check", "--json", "--root", rig.host.root)
        return json.loads(done.stdout)["versions"]["on_disk"]

    rig.start("[Repair]\nMode=report")
    assert '"ok"' in call(rig, "Check")

    # Only a program that goes by the cache can see this.
    modules = list(rig.host.root.glob("usr/lib/modules/**/nvidia*.ko"))
    for entry in finished_files(rig.folder, "run/modules/*"):
        entry.write_bytes(entry.read_bytes().replace(OLD.encode(), b"550.11.11"))
    assert "550.11.11" in call(rig, "Check")

    assert check_by_hand() == "550.11.11"

    for module in modules:
        module.touch()
    assert check_by_hand() == OLD
    rig.closing.wait(0.1)
    assert "550.11.11" not in call(rig, "Check")
    assert len(finished_files(rig.folder, "run/modules/*")) == len(modules)


def test_the_bus_object_is_as_its_man_page_says(rig):
    def signature(member, direction):
        return "".join(argument.get("type") for argument in member if argument.get("direction") == direction)

    rig.start()
    xml = run("busctl", "introspect", "--xml-interface", "io.gpu_lockstep.Manager1", "/io/gpu_lockstep/Manager1",
              env=rig.environment).stdout
    interface = ElementTree.fromstring(xml).find("interface[@name='io.gpu_lockstep.Manager1']")
    page = (SOURCE / "docs/man/io.gpu_lockstep.Manager1.5").read_text()
    properties, methods, signals = (" ".join(re.findall(r"^\.TP\n(.*)", part, re.M))
                                    for part in page.split("\n.SH ")[3:6])

    assert {(member.get("name"), member.get("type")) for member in interface.iter("property")} == set(
        re.findall(r"\\fB(\w+)\\fR ([^, ]+)", properties))
    assert {(member.get("name"), signature(member, "in"), signature(member, "out"))
            for member in interface.iter("method")} == set(
        re.findall(r"\\fB(\w+)\\fR(?: takes ([^, ]+),?)?(?: gives ([^, ]+))?", methods))
    assert [(member.get("name"), signature(member, None)) for member in interface.iter("signal")] == re.findall(
        r"\\fB(\w+)\\fR (\S+)", signals)


def test_properties_signal_their_changes(rig):
    rig.start()
    rig.await_healthy()
    with open(heard := rig.folder / "heard", "w") as file:
        monitor = subprocess.Popen(["dbus-monitor", "--system", "type=signal"], env=rig.environment, stdout=file)
    try:
        wait_for("the monitor", heard.read_text)
        rig.upgrade()
        wait_for("the signal", lambda: "RepairFinished" in heard.read_text())
        rig.ctl("pause")
        wait_for("the pause", lambda: '"Paused"' in heard.read_text())
    finally:
        stop(monitor)

    changed = set(re.findall(r'dict entry\(\s+string "(\w+)"', heard.read_text()))
    assert changed >= {"Verdict", "Remedy", "State", "Reason", "LoadedVersion", "DiskVersion", "LibraryVersion",
                       "Findings", "Paused", "LastRepair"}


@pytest.mark.slow
def test_without_inotify_it_says_what_to_raise_and_still_repairs(make_rig):
    rigs = {kind: make_rig() for kind in ("instances", "watches")}
    for kind, rig in rigs.items():
        rig.start()
        rig.restart(*without_inotify(kind))
        rig.await_healthy()
        rig.upgrade()

    for kind, rig in rigs.items():
        rig.await_healthy()
        assert rig.log().count(f"Raise fs.inotify.max_user_{kind}.") == 1
