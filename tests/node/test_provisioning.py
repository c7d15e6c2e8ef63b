"""Setting a host up by script: doctor right after the install, and the example plays with the real Ansible."""
import json
import os
import shlex

import pytest

from lab.common import run, SOURCE, write
from lab.driver import APT, NEW, OLD, our_package
from lab.rollout import installed, publish

pytestmark = pytest.mark.slow


@pytest.fixture
def play(guest, tmp_path):
    def play(name, **variables):
        connection = {"ansible_host": "127.0.0.1", "ansible_user": "root", "ansible_become": False,
                      "ansible_python_interpreter": "/usr/bin/python3", "ansible_pipelining": True,
                      "ansible_ssh_args": shlex.join(guest.ssh[1:-1]), "ansible_ssh_transfer_method": "piped"}
        inventory = write(tmp_path / "inventory.json", json.dumps({"gpu": {"hosts": {"guest": connection}}}))
        done = run("ansible-playbook", "-i", inventory, "-e", json.dumps(variables), SOURCE / "docs/examples" / name,
                   check=False, timeout=900, input="",
                   env={**os.environ, "ANSIBLE_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"})
        print(done.stdout, done.stderr)
        return done

    return play


def test_the_play_waits_for_the_repair_and_stops_at_a_host_that_needs_a_person(guest, play):
    done = play("upgrade.yml")
    assert done.returncode == 0 and f"Driver {NEW} is loaded." in done.stdout

    guest.run("lockstepctl pause for an audit")
    guest.run("rmmod nvidia_uvm; systemctl stop nvidia-persistenced; rmmod nvidia")
    done = play("upgrade.yml")
    assert done.returncode != 0 and "for an audit" in done.stdout

    guest.run("lockstepctl resume; lockstepctl repair --wait; systemctl start nvidia-persistenced")
    guest.await_driver(NEW)


@pytest.mark.starts_from("gated_host")
def test_the_play_does_not_pass_the_gate(guest, play):
    guest.run(f"lockstepctl reject {NEW}")
    publish(guest, NEW)
    done = play("upgrade.yml")
    assert done.returncode == 0 and f"Driver {OLD} is loaded." in done.stdout
    assert installed(guest) == {f"installed {OLD}-1"} and guest.ctl("status")["pending"]["version"] == NEW


def test_doctor_right_after_the_install_finds_the_driver_kept(guest):
    guest.run(f"{APT} purge gpu-lockstep", timeout=600)
    done = guest.run(f"{APT} install /lab/gpu-lockstep.deb >&2; lockstepctl doctor --json", timeout=600, check=False)
    assert [check["status"] for check in json.loads(done.stdout)["checks"] if check["name"] == "kept-driver"] == ["ok"]


def test_a_play_installs_us_with_our_settings(guest, play):
    guest.run(f"{APT} purge gpu-lockstep", timeout=600)
    assert play("install.yml", package=str(our_package("deb")), settings="[Repair]\nMode=report\n").returncode == 0
    assert ("Mode", "report") in [(row["key"], row["value"]) for row in guest.ctl("config")["settings"]]
    assert guest.ctl("status")["verdict"] == "ok"
