"""An upgrade on a shared server with no settings: jobs keep starting, and a bad driver is undone."""
import pytest

from lab import driver
from lab.bridge import CONTAINER, in_container, KEPT, set_up_containers, start_job, traces, upgrade_unattended
from lab.docker_host import GPU_CONTAINER, HOOK, set_up_docker
from lab.driver import LIBRARY_FOLDER, loaded, make_nodes_at_boot, NEW, NEWEST, OLD
from lab.rollout import await_end, installed, last_id, publish, spoil, TRAITS
from lab.snapshot import Snapshot
from lab.stages import (assert_back_on_the_kept_driver, await_bridged, await_kept, codes, failures, gap,
                        pause_after_unpacking, pauses, shape_like_ubuntu, Starter, upgrade_with_pauses)
from lab.suite import MISSING

RUN_INSTALLER = f"""#!/bin/sh -e
rm /{LIBRARY_FOLDER}/lib*.so.{OLD}
for package in /lab/standin/deb/{NEW}/*.deb; do
        dpkg-deb --fsys-tarfile $package | tar -C / -xh
done
ldconfig
depmod
"""


@pytest.fixture(scope="module")
def start(deb_host):
    with deb_host.restored() as guest:
        shape_like_ubuntu(guest)
        set_up_containers(guest)
        return Snapshot(guest)


@pytest.fixture(scope="module")
def bridged(start):
    """The new driver is installed and is all that the repository has. A job keeps the old one loaded."""
    with start.restored() as guest:
        upgrade_under_a_job(guest)
        return Snapshot(guest)


@pytest.fixture(scope="module")
def gone_back(bridged):
    with bridged.restored() as guest:
        spoil(guest)
        guest.ended = end_the_job(guest)
        return Snapshot(guest)


def upgrade_under_a_job(guest):
    start_job(guest)
    guest.run("unattended-upgrade", timeout=900)
    await_bridged(guest, NEW, "job.service")
    make_nodes_at_boot(guest, NEW)


def end_the_job(guest):
    """Returns the status after the repair that this sets off."""
    before = last_id(guest)
    guest.run("systemctl stop job")
    return await_end(guest, before)


def reboot(guest):
    boot = guest.boot_id()
    guest.run("systemctl reboot", check=False)
    guest.await_boot(after=boot)


def assert_jobs_start(guest, version):
    assert f"on driver {version}" in guest.out("nvidia-smi")
    if "cdi" not in MISSING:
        assert f"on driver {version}" in in_container(guest)


def assert_is_back(guest, status):
    assert_back_on_the_kept_driver(guest, status, NEW)
    assert_jobs_start(guest, OLD)


def assert_takes_the_fixed_driver(guest):
    upgrade_unattended(guest, NEWEST)
    status = guest.await_driver(NEWEST)
    assert (status["last_repair"]["result"], status["blockers"]) == ("repaired", [])
    assert_jobs_start(guest, NEWEST)
    await_kept(guest, NEWEST)
    assert traces(guest) == ""


@pytest.mark.starts_from("deb_host")
def test_jobs_start_after_an_upgrade_and_a_bad_driver_is_undone(guest):
    await_kept(guest, OLD)
    spoil(guest)
    upgrade_under_a_job(guest)
    assert f"on driver {OLD}" in guest.out("nvidia-smi")

    assert_back_on_the_kept_driver(guest, end_the_job(guest), NEW)


@pytest.mark.slow
@pytest.mark.needs("cdi")
def test_processes_and_containers_start_all_through_an_upgrade(guest):
    start_job(guest)
    job = guest.main_pid("job")
    starters = [Starter(guest, "process", "nvidia-smi"),
                Starter(guest, "container", CONTAINER.format(options="", command="nvidia-smi"))]

    for _ in upgrade_with_pauses(guest):
        for starter in starters:
            starter.await_more()
    await_bridged(guest, NEW, "job.service")
    guest.run("until [ -S /run/nvidia-persistenced/socket ] && pgrep nvidia-persist; do sleep 1; done")

    for starter in starters:
        starter.await_more()
        print(f"{starter.name}: {len(starts := starter.end())} starts")
        assert failures(starts, OLD) == []
    assert installed(guest) == {f"installed {NEW}-1"} and guest.main_pid("job") == job
    assert "The verdict is mismatch" not in guest.log()

    assert end_the_job(guest)["last_repair"]["result"] == "repaired"
    assert_jobs_start(guest, NEW)
    await_kept(guest, NEW)
    assert traces(guest) == "" and guest.succeeds("systemctl is-active nvidia-persistenced")


@pytest.fixture(scope="module")
def with_docker(start):
    with start.restored() as guest:
        set_up_docker(guest)
        start_job(guest)
        return Snapshot(guest)


@pytest.mark.slow
@pytest.mark.starts_from("with_docker")
def test_dockers_gpus_option_works_all_through_an_upgrade(guest):
    starter = Starter(guest, "container", GPU_CONTAINER)
    for _ in upgrade_with_pauses(guest):
        starter.await_more()
    await_bridged(guest, NEW, "job.service")
    starter.await_more()
    assert [start for start in starter.end() if start.has_failed] == []

    assert end_the_job(guest)["last_repair"]["result"] == "repaired"
    assert guest.succeeds(GPU_CONTAINER) and OLD not in guest.out(f"{HOOK} list")


@pytest.mark.slow
@pytest.mark.starts_from("with_docker")
def test_dockers_gpus_option_works_again_after_bare_dpkg_which_runs_no_hook(guest):
    starter = Starter(guest, "container", GPU_CONTAINER)
    driver.install_optional(guest, "libnvidia-gl", NEW)
    driver.install(guest, NEW)
    await_bridged(guest, NEW, "job.service")
    starter.await_more()

    starts = starter.end()
    print(f"The gap was {gap(starts):.1f} s")
    assert not starts[0].has_failed and not starts[-1].has_failed


@pytest.mark.slow
@pytest.mark.starts_from("gone_back")
def test_a_driver_that_computes_wrong_results_is_undone_and_its_fix_is_taken(guest):
    assert_is_back(guest, guest.ended)
    assert "results wrong" in guest.ended["last_repair"]["message"]
    assert OLD not in guest.out("apt-cache madison libnvidia-compute") and installed(guest) == {f"installed {NEW}-1"}

    assert_takes_the_fixed_driver(guest)
    assert guest.journal().count(f"Loading driver {NEW}") == 1


@pytest.mark.slow
def test_an_nvswitch_host_goes_back_with_the_kept_fabric_manager(guest):
    def assert_cuda_works():
        assert guest.succeeds("systemctl is-active nvidia-fabricmanager; lockstepctl verify --busy")

    driver.plug_in_nvswitch(guest)
    guest.run(f"until find {KEPT}/{OLD} -name nv-fabricmanager | grep .; do sleep 0.5; done")
    guest.run("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
    spoil(guest)
    upgrade_under_a_job(guest)
    assert_cuda_works()

    assert_is_back(guest, end_the_job(guest))
    assert NEW in guest.out("/usr/bin/nv-fabricmanager -v")
    assert_cuda_works()

    assert_takes_the_fixed_driver(guest)
    assert_cuda_works()


@pytest.mark.slow
@pytest.mark.starts_from("bridged")
def test_a_driver_whose_module_does_not_load_is_undone(guest):
    guest.write("/etc/modprobe.d/lab.conf", f"options nvidia refuse_version={NEW}\n")
    status = end_the_job(guest)
    assert_is_back(guest, status)
    assert f"Cannot load driver {NEW}" in status["last_repair"]["message"]


@pytest.mark.slow
@pytest.mark.starts_from("bridged")
def test_a_host_on_which_the_old_driver_does_not_load_either_has_failed(guest):
    guest.write("/etc/modprobe.d/lab.conf", "options nvidia refuse=1\n")
    status = end_the_job(guest)
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status").stdout)
    assert (status["state"], status["outlook"]) == ("failed", "needs-person")
    assert not [rejected for rejected in status["rejected"] if rejected["fleet"]]

    guest.run("rm /etc/modprobe.d/lab.conf")
    assert guest.ctl("retry --wait")["result"] in ("repaired", "rolled-back")
    assert_jobs_start(guest, loaded(guest))


def hang_in_the_unload(guest):
    """Of the bad driver, with its nvidia-uvm gone already."""
    guest.write("/run/modprobe.d/lab.conf", "options nvidia hang=1\n")
    guest.run("sync; systemctl stop job; until grep -qs going /sys/module/nvidia/initstate && "
              f"grep -qsx {NEW} /sys/module/nvidia/version; do sleep 0.5; done", timeout=400)


def hang_in_the_proof(guest):
    """Of the kept driver. The fault is not on the disk."""
    guest.run(f"cp {TRAITS} /run/traits; echo '{OLD} GPU-0 hang' >>/run/traits; mount --bind /run/traits {TRAITS};"
              f"rm -f {TRAITS}.launches; sync; systemctl stop job;"
              f"until grep -qs {OLD} {TRAITS}.launches; do sleep 0.5; done", timeout=400)


@pytest.mark.slow
@pytest.mark.starts_from("bridged")
@pytest.mark.parametrize("hang", [hang_in_the_unload, hang_in_the_proof])
def test_the_power_is_cut_in_the_middle_of_going_back(guest, hang):
    spoil(guest)
    before = last_id(guest)
    hang(guest)
    assert guest.ctl("status")["rollback"]["to"] == OLD
    guest.power_off()
    guest.boot()

    assert_is_back(guest, await_end(guest, before))
    assert_takes_the_fixed_driver(guest)


@pytest.mark.slow
@pytest.mark.starts_from("bridged")
def test_a_bad_driver_that_arrives_by_a_reboot_is_undone(guest):
    spoil(guest)
    reboot(guest)
    assert_is_back(guest, guest.await_status("the way back", lambda s: (
        s["state"] == "failed" or s["state"] == "idle" and (s["last_repair"] or {}).get("result") == "rolled-back")))
    assert_takes_the_fixed_driver(guest)


@pytest.mark.slow
@pytest.mark.starts_from("gone_back")
def test_a_reboot_into_the_rejected_driver_goes_back_again(guest):
    before = last_id(guest)
    reboot(guest)
    assert_is_back(guest, await_end(guest, before))
    assert_takes_the_fixed_driver(guest)


@pytest.mark.slow
@pytest.mark.starts_from("bridged")
def test_a_good_driver_that_arrives_by_a_reboot_is_proved_before_the_old_one_goes(guest):
    guest.run(f"lockstepctl pause; rm -f {TRAITS}.launches")
    reboot(guest)
    await_kept(guest, OLD, NEW)
    assert_jobs_start(guest, NEW)

    cursor = guest.cursor()
    guest.run("lockstepctl resume")
    await_kept(guest, NEW)
    assert guest.out(f"cat {TRAITS}.launches") == f"{NEW} GPU-0" and guest.await_driver(NEW)["rejected"] == []
    log = guest.journal(cursor)
    assert f"Driver {NEW} has replaced {OLD}, and works." in log and "Unloading" not in log


@pytest.mark.slow
def test_a_bad_driver_from_the_run_installer_is_undone(guest):
    start_job(guest)
    spoil(guest)
    guest.write("/tmp/nvidia-installer", RUN_INSTALLER)
    guest.run("chmod +x /tmp/nvidia-installer; /tmp/nvidia-installer")
    await_bridged(guest, NEW, "job.service")
    assert_jobs_start(guest, OLD)

    assert_is_back(guest, end_the_job(guest))


@pytest.mark.slow
@pytest.mark.starts_from("gated_host")
def test_the_gate_installs_under_the_bridge_and_stops_nobody(guest):
    await_kept(guest, OLD)
    start_job(guest)
    pids = [guest.main_pid(unit) for unit in ("job", "nvidia-persistenced")]
    starter = Starter(guest, "process", "nvidia-smi")

    pause_after_unpacking(guest)
    publish(guest, NEW)
    for _ in pauses(guest, "gpu-lockstep-upgrade"):
        starter.await_more()
        guest.run("systemctl is-active late || systemd-run --collect --unit=late gpu-job")
        assert guest.ctl("status")["state"] == "waiting"
        assert "The bridge is up" in guest.out("lockstepctl bridge", timeout=60)

    status = await_bridged(guest, NEW, "job.service")
    assert failures(starter.end(), OLD) == [] and installed(guest) == {f"installed {NEW}-1"}
    assert [guest.main_pid(unit) for unit in ("job", "nvidia-persistenced")] == pids
    assert codes(status["blockers"]) == ["process", "process"] and "Stopping" not in guest.log()
    assert status["pending"] is None

    guest.run("systemctl stop late")
    assert end_the_job(guest)["last_repair"]["result"] == "repaired"
    assert loaded(guest) == NEW and traces(guest) == ""
