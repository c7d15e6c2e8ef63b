"""The way back with the real dnf and rpm."""
import pytest

from lab.driver import NEW, OLD
from lab.rollout import assert_rolled_back, await_end, cut_power_when_stalled, gate, last_id, SAVED, spoil, stall
from lab.rpm_host import use_repositories
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def start(rpm_host):
    """Behind the gate, with the old driver's packages saved."""
    with rpm_host.restored() as guest:
        use_repositories(guest, f"standin/rpm/{OLD}")
        gate(guest, "Rollback=required")
        await_saved(guest)
        return Snapshot(guest)


def await_saved(guest):
    guest.run(f"until [ -e {SAVED}/{OLD}/set.json ]; do sleep 1; done", timeout=600)
    guest.await_state("idle")


def assert_only_the_old_driver(guest):
    assert guest.out("rpm -qa --qf '%{VERSION}\\n' '*nvidia*' | sort -u") == OLD
    assert guest.succeeds("rpm --verifydb; rpm -V --nomtime nvidia-driver")


@pytest.mark.starts_from("rpm_host")
def test_an_upgrade_with_no_way_back_waits_if_one_is_required(guest):
    gate(guest, "Rollback=required")
    guest.await_state("waiting", f"no way back: nvidia-driver {OLD}-1 cannot be downloaded")
    print(guest.on_terminal("NO_COLOR=1 lockstepctl status").stdout)
    assert_only_the_old_driver(guest)

    use_repositories(guest, f"standin/rpm/{OLD}")
    await_saved(guest)


def test_a_rollback_on_dnf_although_the_old_driver_is_gone(guest):
    spoil(guest)
    before = last_id(guest)
    use_repositories(guest, f"standin/rpm/{NEW}")
    assert_rolled_back(guest, await_end(guest, before))
    assert_only_the_old_driver(guest)


def test_the_power_is_cut_during_a_rollback_on_dnf(guest):
    spoil(guest)
    stall(guest, "rollback")
    before = last_id(guest)
    use_repositories(guest, f"standin/rpm/{NEW}")
    cut_power_when_stalled(guest)

    assert_rolled_back(guest, await_end(guest, before))
    assert_only_the_old_driver(guest)
