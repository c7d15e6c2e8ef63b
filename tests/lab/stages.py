"""An upgrade as its users meet it: work that starts all the while, and a package run that pauses at its worst."""
from typing import Any, Iterator, NamedTuple

from .bridge import KEPT
from .common import LabError
from .driver import install_optional, loaded, OLD, upgrade_like_ubuntu
from .guest import Guest

PAUSED = "/run/dpkg-paused"
DPKG_SETTING = "/etc/dpkg/dpkg.cfg.d/lab-pause"
# The old files are gone by then, and no package's script has run ldconfig.
PAUSE = (f"post-invoke=[ $DPKG_HOOK_ACTION != unpack ] || "
         f"{{ touch {PAUSED}; while [ -e {PAUSED} ]; do sleep 0.2; done; }}\n")

STARTER = """while [ ! -e /run/{name}.end ]; do
        began=$(cut -d' ' -f1 /proc/uptime)
        output=$({command} 2>&1)
        echo $? $began $(cut -d' ' -f1 /proc/uptime) $output >>/run/{name}.starts
        sleep {pause}
done
"""


class Start(NamedTuple):
    has_failed: bool
    began: float  # the guest's uptime
    ended: float
    output: str


class Starter:
    """Runs a command in the guest again and again, from its creation until end()."""

    def __init__(self, guest: Guest, name: str, command: str, pause: float = 0.2) -> None:
        self.guest, self.name = guest, name
        guest.write(f"/run/{name}.sh", STARTER.format(name=name, command=command, pause=pause))
        guest.run(f": >/run/{name}.starts; systemd-run --collect --unit={name} sh /run/{name}.sh")
        self.await_more(1)

    def await_more(self, count: int = 2) -> None:
        """Of two more that end, one has also begun after this call."""
        lines = f"$(wc -l </run/{self.name}.starts)"
        self.guest.run(f"n=$(({lines} + {count})); until [ {lines} -ge $n ]; do sleep 0.3; done")

    def end(self) -> list[Start]:
        lines = self.guest.out(f"touch /run/{self.name}.end;"
                               f"while systemctl -q is-active {self.name}; do sleep 0.5; done;"
                               f"cat /run/{self.name}.starts").splitlines()
        return [Start(status != "0", float(began), float(ended), " ".join(words))
                for status, began, ended, *words in map(str.split, lines)]


def failures(starts: list[Start], version: str) -> list[Start]:
    return [start for start in starts if start.has_failed or f"on driver {version}" not in start.output]


def gap(starts: list[Start]) -> float:
    """The seconds from the beginning of the first start that failed to the end of the last."""
    failed = [start for start in starts if start.has_failed]
    return failed[-1].ended - failed[0].began if failed else 0


def await_kept(guest: Guest, *versions: str) -> None:
    """Until these are kept, and no others."""
    expected = " ".join(f"{version}/kept.json" for version in sorted(versions))
    guest.run(f'until [ "$(cd {KEPT} && echo */kept.json)" = "{expected}" ]; do sleep 0.5; done')


def shape_like_ubuntu(guest: Guest) -> None:
    """The libraries are in two packages, and an upgrade stops nvidia-persistenced."""
    upgrade_like_ubuntu(guest)
    install_optional(guest, "libnvidia-gl", OLD)
    guest.run(f"until ls {KEPT}/{OLD}/lib/libnvidia-glcore*; do sleep 0.5; done")


def pause_after_unpacking(guest: Guest) -> None:
    guest.write(DPKG_SETTING, PAUSE)


def pauses(guest: Guest, unit: str) -> Iterator[None]:
    """Yields at each pause of dpkg's, until the unit that runs it has ended."""
    guest.run(f"until [ -e {PAUSED} ]; do sleep 0.3; done", timeout=400)

    while guest.succeeds(f"until [ -e {PAUSED} ]; do systemctl -q is-active {unit}; sleep 0.5; done"):
        yield
        guest.run(f"rm {PAUSED}")
    guest.run(f"rm {DPKG_SETTING}")


def upgrade_with_pauses(guest: Guest) -> Iterator[None]:
    """Runs unattended-upgrades, and yields whenever it has unpacked a part of the driver."""
    pause_after_unpacking(guest)
    guest.run("systemd-run --unit=upgrade unattended-upgrade")
    yield from pauses(guest, "upgrade")

    if guest.succeeds("systemctl is-failed upgrade"):
        raise LabError(guest.out("journalctl -u upgrade"))


def codes(items: Any) -> list[str]:
    return [item["code"] for item in items]


def await_bridged(guest: Guest, installed: str, blocker: str, timeout: float = 300) -> Any:
    """Until the service waits on the bridge for that reason."""
    return guest.await_status(f"the wait for {blocker} on the bridge", lambda s: (
        (s["state"], s["verdict"], s["versions"]["libraries"]) == ("waiting", "ok", installed)
        and "bridged" in codes(s["findings"]) and blocker in (s["reason"] or "")), timeout)


def assert_back_on_the_kept_driver(guest: Guest, status: Any, bad: str) -> None:
    """The status is that at the end of the repair."""
    assert (status["state"], status["last_repair"]["result"]) == ("idle", "rolled-back"), status["reason"]
    assert loaded(guest) == OLD and f"on driver {OLD}" in guest.out("nvidia-smi")
    assert guest.succeeds("systemctl is-active nvidia-persistenced; lockstepctl verify --busy")

    status = guest.await_status("the call for a person", lambda s: s["outlook"] == "needs-person")
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status").stdout)
    assert (status["verdict"], status["versions"]["libraries"]) == ("ok", bad)
    assert "bridged" in codes(status["findings"]) and codes(status["blockers"]) == ["driver-rejected"]
    assert [rejected["version"] for rejected in status["rejected"]] == [bad]
