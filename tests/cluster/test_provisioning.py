"""Hosts that are being set up, and hosts that are copies of another's disk."""
import json
import os
import shutil
import uuid

import pytest

from lab.common import finished_files, run, wait_for, write
from lab.host import BUILD, Host, NEW, OLD


def show(host, folder):
    (link := host.folder / "next").symlink_to(folder)
    os.replace(link, host.folder / "host")
    write(host.folder / "packages-changed", "")


def test_wait_can_require_a_driver(make_host):
    host = make_host("a")
    show(host, Host(host.top / "bare").root)
    wait_for("no driver", lambda: host.status()["verdict"] == "absent")
    assert host.ctl("wait", "--require-driver", "--timeout", "1s").returncode == 4

    show(host, f"../{OLD}+{OLD}")
    done = host.ctl("wait", "--require-driver", "--json", "--timeout", "60s")
    assert (done.returncode, json.loads(done.stdout)["versions"]["loaded"]) == (0, OLD)


def become(folder, name="a", machine_id="a", board="a", boot="1"):
    """Goes before a command, which then runs on such a machine. A board of None has no UUID."""
    files = folder / f"machine-{name}-{machine_id}-{board}-{boot}"
    write(files / "machine-id", machine_id * 32 + "\n")
    write(files / "boot_id", f"{uuid.UUID(boot * 32)}\n")
    write(files / ("class/dmi/id/product_uuid" if board else "class/none"), f"{board}\n")
    return ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-ec", f"""
        hostname {name}
        mount --bind {files}/machine-id /etc/machine-id
        mount --bind {files}/boot_id /proc/sys/kernel/random/boot_id
        mount --bind {files}/class /sys/class
        exec "$@" """, "-"]


def boot(host, **marks):
    host.kill()
    host.start(*become(host.top, **marks))


@pytest.fixture
def failed_host(server, make_host):
    """Its repair has failed, so it holds a lock. It is paused, and has a rejection, a history and a stopped service."""
    host = make_host("a", f"[Repair]\nValidateTimeout=1s\n[Fleet]\nLockURL={server.url}/\n")
    host.kill()
    (host.folder / "record.json").unlink()
    host.start(*become(host.top))
    host.mark("broken")
    host.upgrade()
    host.await_state("failed")
    host.ctl("reject", "470.1.2")
    host.ctl("pause", "mine")
    host.kill()

    record = json.loads((host.folder / "record.json").read_text())
    record["undo"].append({"kind": "unit", "target": "model.service"})
    write(host.folder / "record.json", json.dumps(record))
    show(host, f"../{NEW}+{NEW}")
    host.lock = record["lock"]["id"]
    assert holders(server) == {host.lock}
    return host


def holders(server):
    return set().union(*server.holders.values())


def has_started_the_service(host):
    return "start-unit model.service" in host.calls()


@pytest.mark.slow
@pytest.mark.parametrize("board", ["b", None], ids=["all marks", "no firmware UUID"])
def test_a_clone_leaves_the_originals_lock_alone(server, failed_host, board):
    host, clone = failed_host, {"name": "b", "machine_id": "b", "board": board, "boot": "2"}
    requests = len(server.requests)
    assert not run(*become(host.top, **clone), BUILD / "gpu-lockstepd", "--fleet", "leave", env=host.environment).stderr

    boot(host, **clone)
    assert host.ctl("wait", "--require-driver", "--timeout", "30s").returncode == 0
    wait_for("what was stopped on this disk", lambda: has_started_the_service(host))
    status = host.status()
    assert (status["paused"], [rejection["version"] for rejection in status["rejected"]]) == (False, ["470.1.2"])
    assert "failed" not in host.ctl("history").stdout and len(server.requests) == requests
    assert len(finished_files(host.folder, "record.json.*")) == len(finished_files(host.folder, "history.json.*")) == 1

    boot(host, **{**clone, "boot": "3"})
    assert host.log().count("is a copy of") == 1


@pytest.mark.slow
@pytest.mark.parametrize("changes", [
    {"name": "b", "boot": "2"}, {"machine_id": "b", "boot": "2"}, {"board": "b", "boot": "2"},
    {"name": "b", "board": None, "boot": "2"}, {"name": "b", "machine_id": "b", "board": "b"}, None,
], ids=["renamed", "a new machine ID", "a new board", "an unreadable UUID", "in one boot", "a record with no marks"])
def test_a_machine_that_only_looks_changed_undoes_all(server, failed_host, changes):
    host = failed_host
    if not changes:
        record = json.loads((host.folder / "record.json").read_text())
        del record["machine"]
        write(host.folder / "record.json", json.dumps(record))

    boot(host, **changes or {"name": "b", "machine_id": "b", "board": "b", "boot": "2"})
    assert (host.status()["state"], host.status()["paused"]) == ("failed", True) and "copy" not in host.log()
    assert host.ctl("cancel", "--wait").returncode == 0
    assert has_started_the_service(host) and not holders(server)


@pytest.mark.slow
def test_in_doubt_a_person_decides_about_the_lock(server, failed_host):
    host = failed_host
    boot(host, machine_id="b", board="b", boot="2")
    status = host.await_state("failed", "seems to be a copy")
    assert status["paused"] and host.lock in status["reason"]

    assert host.ctl("cancel", "--wait").returncode == 0
    assert has_started_the_service(host) and holders(server) == {host.lock}


@pytest.mark.slow
def test_a_clone_leaves_the_originals_slot_and_cordon_alone(plane, make_rig):
    original = make_rig()
    clone = make_rig(original)
    original.add_pod("slow-holder")
    original.upgrade()
    original.start()
    original.restart(*become(original.folder))
    original.await_state("draining", "Waiting for")
    [slot] = plane.slots()

    clone.prepare()
    shutil.copy(original.folder / "state/record.json", clone.folder / "state")
    clone.restart(*become(clone.folder, name="b", machine_id="b", board="b", boot="2"))
    assert clone.ctl("wait", "--timeout", "30s").returncode == 0 and clone.status()["last_repair"] is None
    assert [s["metadata"]["uid"] for s in plane.slots()] == [slot["metadata"]["uid"]]
    assert original.is_cordoned() and not clone.is_cordoned()


@pytest.mark.slow
def test_a_node_in_doubt_still_lifts_its_own_cordon(rig):
    rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start()
    rig.restart(*become(rig.folder))
    rig.await_state("draining", "Waiting for")

    rig.restart(*become(rig.folder, machine_id="b", board="b", boot="2"))
    rig.await_state("failed", "seems to be a copy")
    assert rig.ctl("cancel", "--wait").returncode == 0
    rig.assert_as_found()
