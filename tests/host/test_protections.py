"""What makes a host a node of Slurm, and which hooks replace one of the service's protections."""
import pytest

from lab.host import Host, NEW, OLD

WANTED = "etc/systemd/system/multi-user.target.wants/slurmd.service"


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path).install(NEW).load(OLD)


def blockers(host):
    return {blocker["code"] for blocker in host.ask("plan")[1]["blockers"]}


def run_slurmd(host):
    host.add_process(5, "slurmd", cgroup="/system.slice/slurmd.service")


def run_job_with_slurm_disabled(host):
    host.write("etc/gpu-lockstep/gpu-lockstep.conf", "[Slurm]\nEnabled=no")
    host.add_process(5, "slurmd", cgroup="/system.slice/slurmd.service", holds="/dev/nvidiactl")
    host.add_process(6, cgroup="/system.slice/slurmstepd.scope/job_1/step_0/user/task_0", holds="/dev/nvidia0")


def make_mig_instance(host):
    host.write("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", "")


@pytest.mark.parametrize("prepare, phase, codes", [
    (run_slurmd, "drain", {"slurm-unreadable"}),
    (run_job_with_slurm_disabled, "drain", {"slurm", "process"}),
    (make_mig_instance, "loaded", {"gpu-partitioned"}),
])
def test_only_a_declared_phase_replaces_a_protection(host, prepare, phase, codes):
    prepare(host)
    host.write("etc/gpu-lockstep/hooks.d/mail", "#!/bin/sh\n").chmod(0o755)
    assert blockers(host) == codes

    host.write("etc/gpu-lockstep/hooks.d/site", f"#!/bin/sh\n# lockstep-phases: {phase}\n").chmod(0o755)
    assert not blockers(host)


def test_a_job_that_has_outlived_slurmd_makes_a_node(host):
    host.add_process(6, "slurmstepd", uid=1000)
    assert not blockers(host)

    host.add_process(7, "slurmstepd")
    assert blockers(host) == {"slurm-unreadable"}


def test_slurmd_makes_a_node_once_it_is_enabled(host):
    host.write("usr/sbin/slurmd", "")
    host.write("etc/slurm/slurm.conf", "")
    host.write("usr/lib/systemd/system/slurmd.service", "")
    assert not blockers(host)

    host.link(WANTED, "/lib/systemd/system/slurmd.service")
    assert blockers(host) == {"slurm-unreadable"}

    # A package's removal leaves the link.
    host.remove("usr/lib/systemd/system/slurmd.service")
    assert not blockers(host)
