"""Our .rpm and the stand-in driver's, under the real dnf and rpm. The guest itself is still Debian."""
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from . import driver
from .common import run
from .driver import NEW, OLD
from .guest import Guest
from .image import Image

DNF = "dnf -y"


def use_repositories(guest: Guest, *folders: str) -> None:
    guest.write("/etc/yum.repos.d/lab.repo", "".join(
        f"[lab{i}]\nname=lab\ngpgcheck=0\nmetadata_expire=0\nbaseurl=file:///lab/{folder}\n"
        for i, folder in enumerate(folders)))


@contextmanager
def running_rpm_host(work: Path, **more: Path) -> Iterator[Guest]:
    image, ours = Image(), driver.our_package("rpm")

    # rpm knows nothing of what dpkg has installed, so one package vouches for it.
    needs = {line for line in run("rpm", "-qpR", ours).stdout.splitlines() if not line.startswith(("rpmlib", "config"))}
    driver.make_rpm(work, work / "base", "lab-base", "1", [], header="\n".join(
        f"Provides: {need}" for need in [*needs, "system-release(releasever) = 9", "system-release"]))

    with Guest(image, {**driver.payload(image), "gpu-lockstep.rpm": ours, "base": work / "base", **more}) as guest:
        guest.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        guest.write("/etc/dnf/plugins/local.conf", "[main]\nenabled=0\n")
        use_repositories(guest, f"standin/rpm/{NEW}")
        driver.plug_in_gpu(guest)
        guest.run(f"rpm -i /lab/base/*/*.rpm /lab/standin/rpm/{OLD}/*/*.rpm", timeout=600)
        driver.bring_up(guest)
        guest.run(f"{DNF} --nogpgcheck install /lab/gpu-lockstep.rpm", timeout=600)
        guest.await_driver(OLD)
        yield guest
