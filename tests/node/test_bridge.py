"""The bridge, with a long job that holds the GPU through an unattended upgrade."""
import pytest

from lab import driver
from lab.bridge import (begin_starts, CONTAINER, end_starts, in_container, KEPT, PODMAN, set_up_containers, SETTINGS,
                        start_job, traces, upgrade_unattended)
from lab.driver import APT, install, loaded, NEW, NEWEST, OLD
from lab.snapshot import Snapshot
from lab.suite import MISSING

pytestmark = pytest.mark.slow

CHOSEN = {"persistence": "1", "compute_mode": "3", "power_limit": "250000", "graphics_clock": "1100"}
# Without the pauses, a fast machine would start few jobs during the upgrade. Each is in another half-upgraded state.
COUNT_AROUND_DPKG = """pre-invoke=wc -l </run/starts >>/run/counts
post-invoke=sleep 5; wc -l </run/starts >>/run/counts
"""


@pytest.fixture(scope="module")
def start(deb_host):
    with deb_host.restored() as guest:
        set_up_containers(guest)
        guest.run("mkdir /var/metrics")
        configure(guest, "")
        await_kept(guest, OLD)
        return Snapshot(guest)


@pytest.fixture(scope="module")
def bridged_on_request(start):
    with start.restored() as guest:
        start_job(guest)
        upgrade_unattended(guest, NEW)
        guest.await_state("waiting", "job.service")
        guest.run("lockstepctl bridge")
        await_bridged(guest, NEW)
        return Snapshot(guest)


@pytest.fixture(scope="module")
def bridge_yes(start):
    """The bridge is up, and there has been no upgrade."""
    with start.restored() as guest:
        configure(guest, "Bridge=yes")
        await_bridge(guest, OLD)
        return Snapshot(guest)


@pytest.fixture(scope="module")
def bridged_by_the_setting(bridge_yes):
    with bridge_yes.restored() as guest:
        start_job(guest)
        upgrade_unattended(guest, NEW)
        await_bridged(guest, NEW)
        return Snapshot(guest)


def configure(guest, text):
    guest.configure(f"{text}\n[Metrics]\nTextfileDirectory=/var/metrics")


def show(guest, *commands):
    print(guest.on_terminal("; ".join(f"NO_COLOR=1 lockstepctl {command}" for command in commands)).stdout)


def await_kept(guest, version):
    guest.run(f'until [ "$(ls {KEPT})" = {version} ] && [ -e {KEPT}/{version}/kept.json ]; do sleep 1; done')


def await_bridge(guest, version):
    guest.await_status("the bridge", lambda s: s["bridge"]["status"] == "up" and s["versions"]["loaded"] == version)


def await_bridged(guest, installed):
    return guest.await_status("the wait on the bridge", lambda s: (
        s["state"] == "waiting" and s["blockers"] and s["bridge"]["since"] and s["versions"]["libraries"] == installed))


def assert_jobs_start(guest, version):
    assert f"on driver {version}" in guest.out("nvidia-smi")
    if "cdi" not in MISSING:
        assert f"on driver {version}" in in_container(guest)


def choose_settings(guest):
    guest.run("".join(f"echo {value} >{SETTINGS}/{name};" for name, value in CHOSEN.items()))


def settings(guest):
    return {name: guest.out(f"cat {SETTINGS}/{name}") for name in CHOSEN}


def test_new_processes_and_containers_start_on_request(guest):
    start_job(guest)
    upgrade_unattended(guest, NEW)
    guest.await_state("waiting", "job.service")
    show(guest, "status")
    assert not guest.succeeds("nvidia-smi") and "on driver" not in in_container(guest)

    assert f"New jobs start on driver {OLD}" in guest.out("lockstepctl bridge")
    assert_jobs_start(guest, OLD)
    status = await_bridged(guest, NEW)
    show(guest, "status", "check", "plan", "doctor", "notice")
    assert (status["verdict"], status["remedy"], status["findings"][0]["code"]) == ("ok", "reload", "bridged")
    assert f"on driver {OLD}" in guest.out(status["bridge"]["nvidia_smi"])
    assert f'bridged_since_timestamp_seconds{{from="{OLD}",to="{NEW}"}} {status["bridge"]["since"]}' in guest.out(
        "cat /var/metrics/*.prom")

    guest.run("lockstepctl bridge off")
    assert not guest.succeeds("nvidia-smi") and traces(guest) == ""
    guest.run("lockstepctl bridge")
    assert_jobs_start(guest, OLD)


@pytest.mark.needs("cdi")
@pytest.mark.starts_from("bridged_on_request")
def test_a_container_with_the_kept_libraries_blocks_the_reload(guest):
    # It has not opened the GPU, and would break with the reload.
    guest.run(CONTAINER.format(options="--detach --name idle", command="busybox sleep 9999"))
    guest.run("systemctl stop job")
    guest.await_status("the container alone to block",
                       lambda s: [blocker["object"].split()[0] for blocker in s["blockers"]] == ["container"])
    assert loaded(guest) == OLD

    guest.run(f"{PODMAN} rm --force --time 0 idle")
    guest.await_driver(NEW)


@pytest.mark.starts_from("bridged_on_request")
def test_the_reload_follows_the_job(guest):
    guest.run("systemctl stop job")
    guest.await_driver(NEW)
    assert_jobs_start(guest, NEW)
    await_kept(guest, NEW)
    assert traces(guest) == ""


def test_a_power_limit_is_back_after_a_reload(guest):
    choose_settings(guest)
    install(guest, NEW)
    assert "Warning" not in guest.await_driver(NEW)["last_repair"]["message"]
    assert settings(guest) == CHOSEN


@pytest.mark.starts_from("bridge_yes")
def test_with_bridge_yes_no_start_fails_before_the_drain(guest):
    guest.write("/etc/dpkg/dpkg.cfg.d/lab", COUNT_AROUND_DPKG)
    start_job(guest)

    begin_starts(guest)
    upgrade_unattended(guest, NEW)
    await_bridged(guest, NEW)
    _, failures = end_starts(guest)

    counts = [int(count) for count in guest.out("cat /run/counts").split()]
    print(f"The starts so far, before and after each run of dpkg: {counts}")
    assert counts[-1] - counts[0] > 100 and failures == []
    assert "The verdict is mismatch" not in guest.log()
    assert_jobs_start(guest, OLD)


@pytest.mark.starts_from("bridged_by_the_setting")
def test_a_second_upgrade_while_bridged(guest):
    choose_settings(guest)
    since = guest.ctl("status")["bridge"]["since"]
    upgrade_unattended(guest, NEWEST)
    assert await_bridged(guest, NEWEST)["bridge"]["since"] == since
    assert_jobs_start(guest, OLD)

    guest.write("/etc/lab-gpus", f"{NEWEST} GPU-0 fixed-power\n")
    guest.run("systemctl stop job")
    message = guest.await_driver(NEWEST)["last_repair"]["message"]
    assert "Could not set the power limit of 250 W on GPU-0 again: NVML gave error 2" in message
    assert settings(guest) == {**CHOSEN, "power_limit": "400000"}

    await_bridge(guest, NEWEST)
    assert_jobs_start(guest, NEWEST)


@pytest.mark.starts_from("bridge_yes")
def test_a_refresh_on_the_bridge_keeps_a_specs_edits(guest):
    guest.run("sed -i -e 's/NVIDIA_VISIBLE_DEVICES=void/TEAM=a/' -e 's/major: 195/major: 196/' /etc/cdi/nvidia.yaml")
    guest.run("while grep -q 'major: 196' /etc/cdi/nvidia.yaml /run/cdi/nvidia.yaml; do sleep 1; done", timeout=180)
    guest.await_driver(OLD)
    assert guest.out("grep -l TEAM=a /etc/cdi/* /run/cdi/*").split() == ["/etc/cdi/nvidia.yaml", "/run/cdi/nvidia.yaml"]
    assert_jobs_start(guest, OLD)

    configure(guest, "")
    guest.await_status("the bridge to go down", lambda s: s["bridge"]["status"] == "down")
    guest.run("while [ -e /run/cdi/nvidia.yaml ]; do sleep 1; done", timeout=60)
    configure(guest, "Bridge=yes")
    await_bridge(guest, OLD)


@pytest.mark.starts_from("bridge_yes")
def test_a_power_limit_is_back_after_a_reboot(guest):
    choose_settings(guest)
    boot = guest.boot_id()
    configure(guest, "Bridge=yes\nReboot=always")
    driver.make_nodes_at_boot(guest, NEW)
    guest.run(f"dpkg -i /lab/standin/deb/{NEW}/*.deb", timeout=600, check=False)

    guest.await_boot(after=boot)
    assert guest.await_driver(NEW)["last_repair"]["result"] == "repaired"
    assert settings(guest) == CHOSEN
    assert_jobs_start(guest, NEW)


@pytest.mark.starts_from("bridged_by_the_setting")
def test_a_power_cut_with_our_unit_masked_boots_into_a_driver_that_works(guest):
    driver.make_nodes_at_boot(guest, NEW)
    guest.run("systemctl mask gpu-lockstep; sync")
    guest.power_off()
    guest.boot()

    print(guest.out("journalctl -b -o cat -u gpu-lockstep-unbridge"))
    assert not guest.succeeds("systemctl is-active gpu-lockstep") and loaded(guest) == NEW
    assert_jobs_start(guest, NEW)
    assert traces(guest) == "" and not guest.succeeds(f"test -e {KEPT}")

    guest.run("systemctl unmask gpu-lockstep; systemctl start gpu-lockstep")
    await_bridge(guest, NEW)


@pytest.mark.starts_from("bridge_yes")
def test_a_reload_by_hand_ends_the_bridge_without_the_service(guest):
    guest.run("systemctl stop gpu-lockstep")
    install(guest, NEW)
    assert_jobs_start(guest, OLD)

    guest.run("systemctl stop nvidia-persistenced; modprobe -r nvidia-uvm nvidia; modprobe nvidia-uvm; udevadm settle")
    assert f"on driver {NEW}" in guest.out("nvidia-smi")

    guest.run("systemctl start gpu-lockstep-unbridge")
    assert_jobs_start(guest, NEW)
    assert traces(guest) == ""

    guest.run("systemctl start gpu-lockstep nvidia-persistenced")
    await_bridge(guest, NEW)


@pytest.mark.starts_from("bridged_by_the_setting")
def test_removing_our_package_leaves_no_trace(guest):
    assert "the bridge ends" in guest.out(f"{APT} remove gpu-lockstep 2>&1", timeout=600)
    assert traces(guest) == "" and not guest.succeeds("test -e /usr/lib/gpu-lockstep")
    assert guest.succeeds("pgrep -x gpu-job") and guest.run("nvidia-smi", check=False).returncode == 18
