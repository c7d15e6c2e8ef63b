"""Today's daemon finishes a repair that the last release's began."""
import json

import pytest

from lab import release
from lab.common import finished_files, write
from lab.rig import DAEMON
from upgrade.stages import Scene, STAGES


@pytest.fixture(scope="session")
def released(plane):
    # With no policy, the released daemon only reports.
    plane.set_policy(conf="")
    return release.daemon()


@pytest.mark.parametrize("name", STAGES)
def test_a_repair_goes_on(rig, released, name):
    stage = STAGES[name]
    scene = Scene(rig, stage.configuration)
    rig.program = released
    before = stage.reach(scene)
    rig.kill()
    footprint = scene.footprint()

    if stage.meanwhile:
        stage.meanwhile(scene)
    rig.program = DAEMON
    rig.restart()

    if not stage.meanwhile:
        after = rig.await_state(stage.state, stage.says)
        for key in ("repair", "since", "paused", "last_repair"):
            assert after[key] == before[key], key
        assert scene.footprint() == footprint
        stage.leave(scene)

    stage.assert_ends_healthy(scene)
    assert before["repair"] == (None if stage.state == "idle" else rig.status()["last_repair"]["id"])


def test_a_record_of_a_newer_format_is_kept_aside(rig):
    text = json.dumps({"format": 2, "state": "reloading", "something": ["new"]})
    write(rig.folder / "state/record.json", text)
    rig.start()

    reason = rig.await_state("failed", "from a newer version")["reason"]
    [aside] = finished_files(rig.folder, "state/record.json.*")
    assert aside.read_text() == text
    assert str(aside) in reason
    assert not rig.calls
