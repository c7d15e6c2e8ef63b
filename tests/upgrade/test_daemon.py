"""The last release's daemon and today's take over from each other, and share a cluster."""
import json

import pytest

from lab import release
from lab.common import wait_for, write
from lab.rig import DAEMON
from upgrade.stages import Scene, STAGES

BOTH_WAYS = [("released", "today"), ("today", "released")]


@pytest.fixture(scope="session")
def daemons(plane):
    # With no policy, the released daemon only reports.
    plane.set_policy(conf="")
    return {"released": release.daemon(), "today": DAEMON}


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize("first, second", BOTH_WAYS)
def test_a_repair_goes_on(rig, daemons, first, second, name):
    stage = STAGES[name]
    scene = Scene(rig, stage.configuration)
    rig.program = daemons[first]
    before = stage.reach(scene)
    rig.kill()
    footprint = scene.footprint()

    if stage.meanwhile:
        stage.meanwhile(scene)
    rig.program = daemons[second]
    rig.restart()

    if not stage.meanwhile:
        after = rig.await_state(stage.state, stage.says)
        for key in ("repair", "since", "paused", "last_repair"):
            assert after[key] == before[key], key
        assert scene.footprint() == footprint
        stage.leave(scene)

    stage.assert_ends_whole(scene)
    last = rig.status()["last_repair"]
    assert before["repair"] in (None, last["id"])


@pytest.mark.parametrize("first, second", BOTH_WAYS)
def test_two_versions_take_turns_with_one_slot(make_rig, daemons, first, second):
    holder, waiter = Scene(make_rig()), Scene(make_rig())
    holder.rig.program = daemons[first]
    waiter.rig.program = daemons[second]
    plane = holder.rig.plane

    def out_of_service():
        return [scene for scene in (holder, waiter) if scene.rig.is_cordoned()]

    def slot_holders():
        return [slot["data"]["node"] for slot in plane.slots()]

    # The last step that needs the slot, so that a slot that is freed or taken early shows.
    STAGES["restoring"].reach(holder)
    waiter.start(hold="reload")
    waiter.rig.await_state("waiting", f"used up by {holder.rig.name}")
    assert (slot_holders(), out_of_service()) == ([holder.rig.name], [holder])

    holder.release()
    wait_for("the second cordon", waiter.rig.is_cordoned, interval=0.02)
    assert (slot_holders(), out_of_service()) == ([waiter.rig.name], [waiter])

    waiter.release()
    for scene in (waiter, holder):
        STAGES["reloading"].assert_ends_whole(scene)


@pytest.mark.parametrize("version", ["released", "today"])
def test_a_record_of_a_newer_format_is_kept_aside(rig, daemons, version):
    text = json.dumps({"format": 2, "state": "reloading", "something": ["new"]})
    write(rig.folder / "state/record.json", text)
    rig.program = daemons[version]
    rig.start()

    reason = rig.await_state("failed", "from a newer version")["reason"]
    [aside] = rig.folder.glob("state/record.json.*")
    assert aside.read_text() == text
    assert str(aside) in reason
    assert not rig.calls
