"""Slots, pools and the fence on the real API server, and lockstepctl fleet."""
import json
import time

import pytest

from lab.common import wait_for
from lab.crowd import Crowd, record, SLOTS
from lab.rig import container, GPU


def table(plane):
    return json.loads(plane.fleet("--json").stdout)


def most_cordoned_at_once(changes):
    cordoned, most = set(), 0
    for _, _, node in changes:
        (cordoned.add if node["spec"].get("unschedulable") else cordoned.discard)(node["metadata"]["name"])
        most = max(most, len(cordoned))
    return most


@pytest.mark.slow
def test_fifty_nodes_keep_to_the_limit_and_one_failure_halts_them(plane, rig):
    plane.set_policy(conf="[Fleet]\nMaxUnavailable=6%", paused="until all are there")
    changes = record(plane, "/api/v1/nodes")

    with Crowd(plane, 50, reload_time=2) as crowd:
        wait_for("all to wait", lambda: len(crowd.nodes("waiting")) == 50, timeout=120, interval=1)
        assert plane.fleet("resume").returncode == 0
        wait_for("some repairs", lambda: crowd.repaired() >= 15, timeout=180)

        marks = [crowd.folder / name / "bad" for name in crowd.names]
        for mark in marks:
            mark.touch()
        wait_for("the halt", lambda: table(plane)["rollout"] == "halted", timeout=120)
        for mark in marks:
            mark.unlink()

        # Those that had their slot may finish. Nobody else begins.
        wait_for("the rest to wait", lambda: all(s["data"].get("failure") for s in plane.slots()), timeout=120)
        failed, repaired = [s["data"]["node"] for s in plane.slots()], crowd.repaired()
        time.sleep(5)
        assert crowd.repaired() == repaired < 45 and len(crowd.nodes("waiting")) == 50 - repaired - len(failed)
        rows = table(plane)["nodes"]
        assert rows[0]["state"] == "failed" and "It does not load" in rows[0]["reason"]
        assert "halted" in rows[len(failed)]["reason"]

        for name in failed:
            assert plane.fleet("retry", name).returncode == 0
        wait_for("the rest", lambda: len(crowd.nodes("idle")) == 50, timeout=240, interval=1)
        assert crowd.repaired() == 50 and not plane.slots()
    assert most_cordoned_at_once(changes) == 3


def test_pools_have_their_own_slots_and_settings(plane, make_rig):
    plane.set_policy(conf="[Fleet]\nPoolLabel=lab/pool", **{"Big_1.conf": "[Kubernetes]\nEvictBarePods=yes"})
    rigs = [make_rig() for _ in range(3)]
    releases = [rig.hold_the_reload() for rig in rigs]
    for rig, pool in zip(rigs, ("Big_1", None, "Big_1")):
        rig.patch(labels={"lab/pool": pool})
        rig.add_pod("holder", bare=bool(pool))
        rig.upgrade()
        rig.start()
        rig.await_state(*(("waiting", f"used up by {rigs[0].name}") if rig is rigs[2] else ("reloading", "Reloading")))

    assert [(row["pool"], row["verdict"], row["slot"]) for row in table(plane)["nodes"]] == [
        ("Big_1", "mismatch", "big-1-0"), ("default", "mismatch", "default-0"), ("Big_1", "mismatch", None)]
    for rig, release in zip(rigs, releases):
        release.set()
        rig.await_healthy()


def test_a_node_that_never_returns_halts_the_rollout_until_it_is_released(plane, make_rig):
    lost, other = make_rig(), make_rig()
    release = lost.hold_the_reload()
    plane.set_policy(conf="[Fleet]\nMaxUnavailable=5")
    lost.upgrade()
    lost.start()
    lost.await_state("reloading", "Reloading")
    lost.daemon.kill()
    lost.daemon.wait()
    lost.daemon = None
    release.set()

    plane.api("DELETE", lost.node_path)
    plane.api("PATCH", f"{SLOTS}/default-0", {"data": {"deadline": str(int(time.time()) - 1)}})
    other.upgrade()
    other.start()
    other.await_state("waiting", f"halted, since the repair of {lost.name} failed or never ended")
    shown = plane.fleet().stdout
    assert "Rollout: halted" in shown and "Its Node is gone" in shown
    assert f"If it will not come back: `lockstepctl fleet release {lost.name}`" in shown

    assert "holds no slot" in plane.fleet("release", other.name).stderr
    assert plane.fleet("release", lost.name).returncode == 0
    other.await_healthy()


def test_deleting_a_node_frees_a_slot_that_is_not_pinned(plane, rig):
    rig.add_pod("slow-holder")
    rig.upgrade()
    rig.start()
    rig.await_state("draining", "slow-holder")
    rig.daemon.kill()
    rig.daemon.wait()
    rig.daemon = None
    plane.api("DELETE", rig.node_path)
    wait_for("the garbage collector", lambda: not plane.slots())


def test_an_idle_node_deletes_a_create_that_came_late(plane, rig):
    proxy = rig.through_proxy()
    rig.upgrade()
    rig.start()
    rig.await_healthy()
    wait_for("the narrow watch", lambda: any(
        "gpu-lockstep.io/node" in e.path and "watch=" in e.path for e in proxy.seen))

    [create] = [e for e in proxy.seen if e.method == "POST" and e.path == SLOTS]
    plane.api("POST", SLOTS, json.loads(create.body))
    wait_for("the slot to go", lambda: not plane.slots())


def test_the_verbs(plane, rig):
    rig.add_pod("bare-holder", bare=True)
    assert "has never reported" in plane.fleet("repair", rig.name).stderr
    assert plane.fleet("pause", "the", "audit\x1b").returncode == 0
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "paused in the whole cluster: the audit")
    assert "paused\n" in (shown := plane.fleet().stdout) and "\x1b" not in shown

    plane.fleet("resume")
    wait_for("the blocker", lambda: "--evict-bare-pods" in table(plane)["nodes"][0]["reason"])
    assert "fleet VERB NODE" in plane.fleet().stdout
    assert "--evict-bare-pods" in plane.fleet("--watch", "--timeout", "2s").stdout
    assert plane.fleet("repair", rig.name, "--evict-bare-pods").returncode == 0
    rig.await_healthy()
    assert "not found" in plane.fleet("cancel", "nobody").stderr


def test_a_policy_that_does_not_parse_lets_a_repair_finish(plane, rig):
    release = rig.hold_the_reload()
    rig.upgrade()
    rig.start()
    rig.await_state("reloading", "Reloading")
    plane.set_policy(conf="[Fleet]\n\nMaxUnavailible=2")
    wait_for("the Event", lambda: "gpu-lockstep.conf:3: unknown key MaxUnavailible=" in dict(rig.events()).get(
        "GPUDriverConfigurationError", ""))
    release.set()
    rig.await_healthy()

    rig.upgrade()
    rig.await_state("waiting", "gpu-lockstep.conf:3:")
    assert table(plane)["rollout"] == "misconfigured"


def test_the_fence_takes_no_slot_and_lasts_through_an_attempt_that_is_undone(plane, rig):
    plane.set_policy(conf="[Kubernetes]\nFence=yes", paused="not yet")
    rig.on_operation = lambda: {"status": "refused", "detail": "nvidia is still in use"}
    rig.upgrade()
    rig.start()
    wait_for("the fence", rig.is_cordoned)
    assert not plane.slots()

    changes = record(plane, "/api/v1/nodes")
    plane.fleet("resume")
    rig.await_state("waiting", "nvidia is still in use")
    assert rig.is_cordoned() and not plane.slots()
    assert {node["spec"].get("unschedulable") for _, _, node in changes} == {True}

    rig.on_operation = rig.reload
    rig.ctl("repair")
    rig.await_healthy()


@pytest.mark.parametrize("way_out", ["cancel", "uncordon", "setting", "by hand"])
def test_the_fence_is_lifted(plane, rig, way_out):
    plane.set_policy(conf="[Kubernetes]\nFence=yes")
    rig.upgrade()
    rig.start("[Repair]\nMode=report")
    wait_for("the fence", rig.is_cordoned)
    rig.restart()
    rig.await_state("idle", "Mode=report")
    assert rig.is_cordoned()

    if way_out == "cancel":
        assert rig.ctl("cancel", "--wait").returncode == 0
    elif way_out == "uncordon":
        rig.set_cordon(False)
    elif way_out == "setting":
        plane.set_policy(conf="")
    else:
        rig.reload()
        (rig.folder / "run/packages-changed").touch()
    wait_for("our mark to go", lambda: "gpu-lockstep.io/cordon" not in rig.node()["metadata"].get(
        "annotations", {}))
    rig.closing.wait(1)
    rig.assert_as_found()


def test_a_reboot_drains_every_pod_but_the_daemon_sets(plane, rig):
    rig.add_pod("train-holder", containers=[container(**GPU)])
    rig.add_pod("web")
    logs = rig.add_daemon_set("logs")
    rig.on_operation = lambda: {"status": "done"}
    rig.start()
    wait_for("the node's label", lambda: table(plane)["nodes"])

    rig.patch(annotations={"gpu-lockstep.io/request": "reboot"})
    rig.await_state("rebooting", "Waiting for the machine to go down")
    assert [pod["metadata"]["uid"] for pod in rig.pods().values()] == [logs]
    assert rig.ctl("cancel").returncode == 0
    rig.closing.wait(1)
    assert rig.is_cordoned()


@pytest.mark.parametrize("more", [[], ["--watch"]])
def test_an_unknown_node_is_an_error(plane, more):
    done = plane.fleet("--node", "nobody", "--json", *more)
    assert done.returncode == 1 and "No node named nobody" in json.loads(done.stdout)["error"]
