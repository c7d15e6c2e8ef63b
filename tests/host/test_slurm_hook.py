"""The example hook, against a real slurmctld on loopback. There is no slurmd: a job is only an allocation."""
import getpass
import os
import socket
import subprocess

import pytest

from lab import programs
from lab.common import free_port, run, SOURCE, stop, wait_for, write


@pytest.fixture
def slurm(tmp_path):
    tree = programs.slurm()
    plugins = next(tree.glob("usr/lib/*/slurm-wlm"))
    settings = write(tmp_path / "slurm.conf", f"""
        ClusterName=lab
        SlurmctldHost={socket.gethostname().split(".")[0]}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        SlurmUser={getpass.getuser()}
        AuthType=auth/none
        CredType=cred/none
        PluginDir={plugins}
        StateSaveLocation={tmp_path}
        SlurmctldPidFile={tmp_path}/pid
        MailProg=/bin/true
        SlurmdTimeout=0
        NodeName=gpu1 NodeAddr=127.0.0.1
        PartitionName=a Nodes=gpu1 Default=YES
        PartitionName=b Nodes=gpu1
        """)
    environment = {"PATH": f"{tree}/usr/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(plugins),
                   "SLURM_CONF": str(settings), "SLURMD_NODENAME": "gpu1", "LOCKSTEP_REPAIR": "r1"}

    def call(*words):
        return run(*words, env=environment, check=False)

    # Slurm 24.11 does not start under Debian's name for the file.
    controller = subprocess.Popen(["slurmctld", "-D"], executable=tree / "usr/sbin/slurmctld-wlm", env=environment,
                                  stderr=subprocess.DEVNULL)
    try:
        wait_for("slurmctld", lambda: "UP" in call("scontrol", "ping").stdout)
        # The way out of "unknown" for a node that has never registered.
        call("scontrol", "update", "NodeName=gpu1", "State=DOWN", "Reason=new")
        call("scontrol", "update", "NodeName=gpu1", "State=IDLE")
        yield call
    finally:
        stop(controller)


def hook(slurm, phase):
    return slurm(SOURCE / "docs/examples/slurm-hook", phase).returncode


def state(slurm):
    return slurm("sinfo", "-h", "-p", "a", "-o", "%T %E").stdout.replace("*", "").strip()


def drain_by_hand(slurm):
    assert slurm("scontrol", "update", "NodeName=gpu1", "State=DRAIN", "Reason=bad fan").returncode == 0


def test_it_drains_and_resumes(slurm):
    assert (hook(slurm, "drain"), hook(slurm, "drain"), state(slurm)) == (0, 0, "drained gpu-lockstep: repair r1")
    assert (hook(slurm, "restore"), hook(slurm, "restore")) == (0, 0)
    # With no slurmd to answer, Slurm 24.11 keeps the reason.
    assert state(slurm) in ("idle none", "idle gpu-lockstep: repair r1")


def test_it_waits_for_a_job(slurm):
    assert slurm("salloc", "--no-shell", "--immediate=20").returncode == 0
    assert (hook(slurm, "drain"), state(slurm)) == (75, "draining gpu-lockstep: repair r1")


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_an_administrators_drain_stays(slurm, when):
    if when == "before":
        drain_by_hand(slurm)
    assert hook(slurm, "drain") == 0
    if when == "meanwhile":
        drain_by_hand(slurm)
    assert (hook(slurm, "restore"), state(slurm)) == (0, "drained bad fan")


def test_a_node_that_slurm_does_not_know_fails_the_hook(slurm):
    assert slurm("env", "SLURMD_NODENAME=other", SOURCE / "docs/examples/slurm-hook", "drain").returncode == 1
