"""How many GPU jobs fail to start during an unattended upgrade beside a long job, with the bridge and without."""
from lab import driver
from lab.bridge import begin_starts, end_starts, start_job, upgrade_unattended
from lab.common import progress
from lab.driver import NEW, OLD
from lab.guest import Guest
from lab.image import Image

from .figures import Figure, Figures, in_turns


def failed_starts(rounds: int) -> Figures:
    image = Image()
    with Guest(image, driver.payload(image)) as guest:
        driver.set_up_deb_host(guest)
        start_job(guest)

        def count(bridge: bool) -> float:
            guest.configure(f"Bridge={'yes' if bridge else 'no'}")
            guest.await_status("the bridge", lambda s: s["bridge"]["status"] == ("up" if bridge else "down"))

            begin_starts(guest)
            upgrade_unattended(guest, NEW)
            guest.await_state("waiting", "job.service")
            starts, failures = end_starts(guest)
            progress(f"{len(failures)} of {starts} starts failed {'with' if bridge else 'without'} the bridge")

            driver.install(guest, OLD)
            guest.await_driver(OLD)
            return len(failures)

        # A round takes minutes.
        ours, baseline = in_turns(min(rounds, 3), lambda: count(True), lambda: count(False))
        yield Figure("failed-starts", ours, baseline, "starts")
