"""The gate's survey and install on a scratch host."""
import json
from typing import Any

from .scratch_host import ScratchHost

STATE = "/var/lib/gpu-lockstep"


def survey(host: ScratchHost, **choice: Any) -> Any:
    """Returns pending.json. Nothing is saved unless the choice asks for it."""
    text = json.dumps({"format": 1, "min_age": 0, "rollback": "no", **choice})
    host.run(f"mkdir -p {STATE}; LOCKSTEP_CHOICE='{text}' gate survey")
    return json.loads(host.run(f"cat {STATE}/pending.json"))


def upgrade(host: ScratchHost, **choice: Any) -> str:
    """Installs what a survey finds, and returns the driver's version."""
    pending = survey(host, **choice)
    assert pending["changes"] and not pending["objection"], pending
    assert (answer := host.run("gate install")) == "done", answer
    return pending["version"]


def nothing_waits(host: ScratchHost, **choice: Any) -> bool:
    """A survey that cannot ask the package manager has no changes either."""
    pending = survey(host, **choice)
    return pending["changes"] == [] and pending["objection"] is None
