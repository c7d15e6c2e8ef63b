"""Findings that come and go while the service runs with no settings. None of them may cost a job or a driver."""
import pytest

from lab import driver
from lab.driver import OLD, UVM_MAJORS
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

MANAGER = "nvidia-fabricmanager.service"
GATEKEEPER = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.5; done'\n"


@pytest.fixture(scope="module")
def with_switch(deb_host):
    with deb_host.restored() as guest:
        driver.plug_in_nvswitch(guest)
        guest.run("systemctl reload gpu-lockstep")
        guest.await_driver(OLD)
        return Snapshot(guest)


def await_finding(guest, verdict, code):
    return guest.await_status(f"{verdict}, with {code}", lambda s: (
        s["verdict"] == verdict and code in [finding["code"] for finding in s["findings"]]))


def assert_nothing_was_done(guest):
    status = guest.await_driver(OLD)
    assert status["findings"] == [] and not status["last_repair"]


def last_attempt(guest):
    return guest.ctl("history")["repairs"][-1]


@pytest.mark.starts_from("with_switch")
def test_a_fabric_manager_that_somebody_stops_is_noticed_and_left_stopped(guest):
    guest.run(f"systemctl stop {MANAGER}")
    status = await_finding(guest, "broken", "fabric-manager-down")
    assert (status["state"], status["remedy"], status["outlook"]) == ("idle", "manual", "needs-person")
    assert "802" in guest.run("gpu-job", check=False).stdout

    guest.run(f"systemctl start {MANAGER}")
    assert_nothing_was_done(guest)


@pytest.mark.starts_from("with_switch")
def test_a_fabric_manager_that_starts_late_after_a_boot_calls_for_nobody(guest):
    guest.write("/etc/systemd/system/late.service", GATEKEEPER)
    guest.write(f"/etc/systemd/system/{MANAGER}.d/late.conf", "[Unit]\nWants=late.service\nAfter=late.service\n")
    guest.run(f"systemctl daemon-reload; systemctl restart --no-block {MANAGER}; systemctl restart gpu-lockstep")
    assert await_finding(guest, "unknown", "fabric-manager-down")["outlook"] != "needs-person"

    guest.run("touch /run/go")
    assert_nothing_was_done(guest)
    assert "The verdict is broken" not in guest.log()


@pytest.mark.starts_from("with_switch")
def test_an_attempt_that_stops_fabric_manager_does_not_take_that_for_a_fault(guest):
    assert guest.ctl("repair --reload --wait")["result"] != "failed"
    status = guest.await_driver(OLD)
    assert status["findings"] == [] and last_attempt(guest)["remedy"] == "reload"
    assert f"Stopping {MANAGER}" in guest.log() and f"Loading driver {OLD}" in guest.log()
    assert "The verdict is broken" not in guest.log()


def test_missing_nodes_are_made_and_a_spec_loses_none_of_them(guest):
    spec = ("kind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n"
            "    deviceNodes: [{path: /dev/nvidiactl}, {path: /dev/nvidia-uvm}, {path: /dev/nvidia-modeset}]\n")
    guest.run("rm /dev/nvidia-uvm /dev/nvidia0; test ! -e /sys/module/nvidia_modeset; mkdir -p /etc/cdi")
    guest.write("/root/nvidia.yaml", spec)
    guest.run("mv /root/nvidia.yaml /etc/cdi")

    guest.await_status("the refresh", lambda s: s["last_repair"])
    assert guest.await_driver(OLD)["findings"] == []
    assert (last_attempt(guest)["remedy"], last_attempt(guest)["result"]) == ("refresh", "repaired")
    assert guest.device("/dev/nvidia-uvm") == (UVM_MAJORS[OLD], 0, "666")
    assert guest.device("/dev/nvidia0") == (195, 0, "666")
    assert guest.device("/dev/nvidia-modeset") == (195, 254, "666")
    assert guest.out("cat /etc/cdi/nvidia.yaml") == spec.strip()


def test_a_drm_node_that_comes_late_stays_in_its_spec(guest):
    guest.write("/root/nvidia.yaml", "kind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n"
                                     "    deviceNodes: [{path: /dev/dri/renderD140}]\n")
    guest.run("mkdir -p /etc/cdi; mv /root/nvidia.yaml /etc/cdi")
    guest.await_state("waiting", "unless its nodes appear first")

    guest.run("mkdir -p /dev/dri; mknod /dev/dri/renderD140 c 226 140")
    assert guest.await_driver(OLD)["last_repair"]["result"] == "not-needed"
    assert "renderD140" in guest.out("cat /etc/cdi/nvidia.yaml")
