"""One cheap scenario each for a rollback of packages and the gate, so that the default run has them."""
import pytest

from lab.bridge import start_job
from lab.driver import APT, NEW, OLD
from lab.rollout import assert_rolled_back, await_end, gate, installed, last_id, publish, SAVED, spoil

UNPACKERS = "/run/gpu-lockstep/unpackers"


@pytest.fixture(scope="module")
def start(gated_host):
    return gated_host


def test_a_bad_driver_is_rolled_back(guest):
    spoil(guest)
    before = last_id(guest)
    publish(guest, NEW)

    assert_rolled_back(guest, await_end(guest, before))
    assert installed(guest) == {f"installed {OLD}-1"}


def test_with_no_bridge_the_gate_holds_the_driver_back_until_the_job_ends(guest):
    gate(guest, "[Repair]\nBridge=no")
    start_job(guest)
    publish(guest, NEW)
    guest.run("unattended-upgrade", timeout=900)
    assert guest.await_state("waiting", "job.service")["pending"]["version"] == NEW
    assert installed(guest) == {f"installed {OLD}-1"} and guest.succeeds("nvidia-smi")

    guest.run("systemctl stop job")
    assert guest.await_driver(NEW)["last_repair"]["result"] == "repaired"
    assert installed(guest) == {f"installed {NEW}-1"}

    guest.configure("")
    guest.run("until journalctl -t gpu-lockstep | grep -q 'Lifted the gate'; do sleep 0.5; done")
    assert "Package-Blacklist::" not in guest.out("apt-config dump")
    assert guest.succeeds(f"test -e {SAVED}/{OLD}/set.json")


@pytest.mark.slow
def test_only_the_probe_and_the_guard_unpack_the_initramfs(guest):
    """On a real host that takes seconds, as does a compressed module."""
    guest.run("dpkg-divert --rename --add /usr/bin/zstd")
    guest.write("/usr/bin/zstd", f'#!/bin/sh\ncat /proc/self/cgroup >>{UNPACKERS}\nexec zstd.distrib "$@"\n')
    guest.run("chmod 755 /usr/bin/zstd")
    publish(guest, NEW)
    guest.await_driver(NEW)

    units = {line.rpartition("/")[2] for line in guest.out(f"cat {UNPACKERS}").splitlines()}
    assert units - {"gpu-lockstep.service"} == {"gpu-lockstep-upgrade.service", "gpu-lockstep-reload.service"}


@pytest.mark.slow
def test_saved_packages_outlive_our_package_until_it_is_purged(guest):
    assert "Lifted the gate" in guest.out(f"{APT} remove gpu-lockstep 2>&1", timeout=600)
    assert guest.succeeds(f"test -e {SAVED}/{OLD}/set.json; ls {SAVED}/{OLD}/*.deb")

    guest.run(f"{APT} purge gpu-lockstep", timeout=600)
    assert not guest.succeeds(f"test -e {SAVED}")
    guest.run(f"{APT} install /lab/gpu-lockstep.deb", timeout=600)
    guest.await_driver(OLD)
