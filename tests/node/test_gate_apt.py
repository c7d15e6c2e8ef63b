"""Upgrades=gate with the real unattended-upgrades, on a Kubernetes node."""
import time

import pytest

from lab.common import wait_for
from lab.driver import APT, install, loaded, NEW, OLD
from lab.gate import NEW_KERNEL, Probe
from lab.node import container, GPU, GPU_JOB, pod_spec
from lab.rollout import kill_daemon_during_install
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

GATE = "[Packages]\nUpgrades=gate"
DRIVER = f"standin/deb/{NEW}"
# But for our own hooks, which go with the package.
SETTINGS = ("apt-config dump | grep -vE '^DPkg::(Post-Invoke|Pre-Install-Pkgs|Tools)';"
            "ls /etc/apt/preferences.d; apt-mark showhold")
AS_FOUND = "/var/tmp/settings-as-found"


@pytest.fixture(scope="module")
def following(kubernetes_node):
    with kubernetes_node.restored() as node:
        node.guest.run("dpkg -i /lab/more/unrelated-1/unrelated.deb; apt-mark auto libnvidia-compute")
        node.guest.write("/etc/apt/apt.conf.d/61lab", 'Unattended-Upgrade::Remove-New-Unused-Dependencies "false";\n')
        publish(node.guest)
        node.guest.write(AS_FOUND, node.guest.out(SETTINGS))
        return Snapshot(node)


@pytest.fixture(scope="module")
def start(following):
    with following.restored() as node:
        node.guest.configure(GATE)
        await_survey(node.guest)
        return Snapshot(node)


def publish(guest, *folders):
    guest.write("/etc/apt/sources.list", "".join(f"deb [trusted=yes] file:/lab/{folder} ./\n" for folder in folders))
    guest.run(f"{APT} update")


def version_of(guest, package):
    return guest.out(f"dpkg-query -Wf '${{Version}}' {package}").removesuffix("-1")


def await_survey(guest):
    """A request is answered only on a survey that is current."""
    assert guest.ctl("repair --wait")["result"] == "not-needed"


def go_back(node):
    """As a person would, which the gate must not prevent."""
    publish(node.guest)
    install(node.guest, OLD)
    node.await_healthy(OLD)
    node.guest.run(f"lockstepctl approve {NEW}")


@pytest.mark.starts_from("following")
def test_with_no_gate_and_no_bridge_the_probe_meets_the_mismatch(node, guest):
    guest.configure("Bridge=no")
    # Or the cordon may come between two starts of the probe.
    guest.run("lockstepctl pause")

    with Probe(guest, lambda: not node.is_cordoned()) as probe:
        publish(guest, DRIVER)
        guest.run("unattended-upgrade", timeout=900)
        wait_for("a start to fail", probe.failures)
        guest.run("lockstepctl resume")
        node.await_healthy(NEW)
    assert "Failed to initialize NVML: Driver/library version mismatch" in probe.failures()
    go_back(node)


@pytest.mark.starts_from("following")
def test_the_driver_waits_and_the_probe_never_fails(node, guest):
    node.deploy("train", pod_spec(container("train", GPU_JOB, resources=GPU)))
    train = node.ready_pod("train")
    node.plane.api("POST", "/api/v1/namespaces/default/pods", {"metadata": {"name": "job", "labels": {"app": "job"}},
                   "spec": pod_spec(container("job", GPU_JOB, resources=GPU), restartPolicy="Never")})
    node.ready_pod("job")
    guest.run("mkdir /run/metrics")
    guest.configure(f"Mode=report\n{GATE}\n[Kubernetes]\nDrainTimeout=90s\n[Metrics]\nTextfileDirectory=/run/metrics")
    await_survey(guest)

    with Probe(guest, lambda: not node.is_cordoned()) as probe:
        publish(guest, DRIVER, "more/unrelated-2")
        guest.run("unattended-upgrade", timeout=900)
        assert [version_of(guest, name) for name in ("unrelated", "libnvidia-compute")] == ["2", OLD]

        status = guest.await_status("the finding", lambda s: s["pending"] and s["verdict"] == "ok" and s["findings"])
        assert (status["verdict"], status["pending"]["version"]) == ("ok", NEW)
        assert f"from {OLD} to {NEW}" in guest.ctl("check")["findings"][0]["message"]
        assert f"Pending: {NEW}, since" in guest.out("lockstepctl status")
        assert f'from="{OLD}",to="{NEW}"}} {status["pending"]["since"]}' in guest.out("cat /run/metrics/*.prom")
        assert guest.ctl("plan")["upgrade"]

        guest.run("lockstepctl repair")
        guest.await_state("draining", "runs to completion")
        time.sleep(95)
        assert node.is_cordoned() and len(node.plane.slots()) == 1 and guest.ctl("status")["state"] == "draining"
        assert node.ready_pod("train")["metadata"]["uid"] == train["metadata"]["uid"]

        node.plane.api("DELETE", "/api/v1/namespaces/default/pods/job")
        node.await_healthy(NEW)
        wait_for("the probe to see the new driver", lambda: probe.saw(NEW))

    assert probe.saw(OLD) and not probe.failures()
    assert node.driver_seen_by(node.ready_pod("train", other_than=train)) == NEW
    assert guest.out("apt-mark showauto libnvidia-compute linux-modules-nvidia") == "libnvidia-compute"
    guest.await_status("nothing to be pending", lambda s: not s["pending"])
    node.plane.api("DELETE", "/apis/apps/v1/namespaces/default/deployments/train")
    guest.configure(GATE)
    go_back(node)


def test_the_kernel_trap_and_a_half_published_repository_are_refused(node, guest):
    kernel = version_of(guest, "linux-image-cloud-amd64")
    publish(guest, "more/kernel")
    guest.run("unattended-upgrade", timeout=900)
    guest.await_state("waiting", f"kernel {NEW_KERNEL}, which the next boot starts, would have no module")

    publish(guest, "more/half")
    guest.await_state("waiting", "Depends: linux-modules-nvidia")
    assert not node.is_cordoned() and not node.plane.slots() and "draining" not in guest.log()
    assert (version_of(guest, "linux-image-cloud-amd64"), version_of(guest, "libnvidia-compute")) == (kernel, OLD)


def test_other_origins_and_holds_are_respected(node, guest):
    publish(guest, "more/foreign")
    assert guest.await_state("waiting", "the origin of the installed")["outlook"] == "needs-person"
    assert not node.is_cordoned() and "draining" not in guest.log()

    guest.run("apt-mark hold linux-modules-nvidia")
    publish(guest, DRIVER)
    guest.await_state("waiting", "would have no module")
    guest.run("apt-mark hold libnvidia-compute")
    guest.await_state("idle")
    await_survey(guest)
    assert version_of(guest, "libnvidia-compute") == OLD


def test_the_install_outlives_the_daemon(node, guest):
    guest.run("apt-mark hold libnvidia-compute linux-modules-nvidia")
    publish(guest, DRIVER)
    await_survey(guest)

    pid = guest.main_pid("gpu-lockstep")
    kill_daemon_during_install(guest)
    guest.run("apt-mark unhold libnvidia-compute linux-modules-nvidia")
    node.await_healthy(NEW)

    assert guest.main_pid("gpu-lockstep") != pid
    assert guest.out("dpkg --audit") == "" and guest.log().count("Installing with apt") == 1


def test_with_no_way_back_a_driver_that_does_not_load_fails_and_stays_out(node, guest):
    guest.configure(f"{GATE}\nRollback=no")
    guest.write("/etc/modprobe.d/lab.conf", "options nvidia refuse=1\n")
    publish(guest, DRIVER)
    guest.await_state("failed", f"Cannot load driver {NEW}", timeout=600)
    wait_for("the slot to show it", lambda: "failure" in node.plane.slots()[0]["data"])
    assert node.is_cordoned()

    guest.run("rm /etc/modprobe.d/lab.conf")
    install(guest, OLD)
    assert guest.ctl("retry --wait")["result"] == "repaired"
    guest.await_state("idle", f"lockstepctl approve {NEW}", timeout=600)
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status").stdout)
    assert version_of(guest, "libnvidia-compute") == OLD and guest.log().count("Installing with apt") == 1

    guest.run(f"lockstepctl approve {NEW}")
    node.await_healthy(NEW)


def test_a_driver_that_does_not_build_costs_no_cordon(node, guest):
    publish(guest, "more/unbuildable")
    guest.await_state("waiting", f"Driver {NEW} does not build", timeout=900)
    assert not node.is_cordoned() and not node.plane.slots() and "draining" not in guest.log()
    assert loaded(guest) == OLD and version_of(guest, "libnvidia-compute") == OLD

    publish(guest)
    guest.await_state("idle")


def test_follow_and_removal_lift_the_gate(guest):
    as_found = guest.out(f"cat {AS_FOUND}")
    assert guest.out(SETTINGS) != as_found
    guest.configure("")
    wait_for("the gate to go", lambda: guest.out(SETTINGS) == as_found, timeout=120, interval=2)

    guest.configure(f"Mode=report\n{GATE}")
    publish(guest, DRIVER)
    guest.await_status("the finding", lambda s: s["pending"])
    guest.run(f"{APT} install libnvidia-compute", timeout=600)
    assert version_of(guest, "libnvidia-compute") == NEW

    assert guest.succeeds("test -e /var/cache/gpu-lockstep")
    guest.run(f"{APT} remove gpu-lockstep", timeout=600)
    assert guest.out(SETTINGS) == as_found and not guest.succeeds("test -e /var/cache/gpu-lockstep")
