"""A guest with the real Docker, NVIDIA's legacy hook as a stand-in, and our packages not yet installed."""
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from . import driver
from .guest import Guest
from .image import Image

DOCKER = '{"bridge": "none", "iptables": false, "exec-opts": ["native.cgroupdriver=systemd"]}'
GPU_CONTAINER = "docker run --rm --network=none --security-opt apparmor=unconfined --gpus all busybox /bin/busybox true"
# The kinds that the systemd packages of Fedora and RHEL have.
TRIGGERS = "".join(f"%{trigger} -- /usr/lib/systemd/system /etc/systemd/system\nsystemctl daemon-reload\n"
                   for trigger in ("transfiletriggerin", "filetriggerpostun", "transfiletriggerpostun"))
# Each reload of systemd runs the generators.
COUNTER = "/etc/systemd/system-generators/count"
HOOK = "/usr/bin/nvidia-container-runtime-hook"


def set_up_docker(guest: Guest) -> None:
    guest.write("/etc/docker/daemon.json", DOCKER)
    guest.write(HOOK, Path(__file__).with_name("legacy_hook.py").read_text())
    guest.run(f"chmod 755 {HOOK}; systemctl start docker; tar -C / -ch bin/busybox | docker import - busybox",
              timeout=300)


@contextmanager
def docker_host(work: Path, **more: Path) -> Iterator[Guest]:
    image = Image()
    driver.make_rpm(work, work / "out", "systemd-triggers", "1", [], scripts=TRIGGERS)
    payload = {**driver.payload(image), "gpu-lockstep.rpm": driver.our_package("rpm"), "triggers": work / "out",
               **more}

    with Guest(image, payload) as guest:
        driver.plug_in_gpu(guest)
        driver.install(guest, driver.OLD)
        driver.bring_up(guest)
        guest.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        guest.write(COUNTER, "#!/bin/sh\necho >>/run/reloads\n")
        guest.run(f"chmod 755 {COUNTER}; rpm -i --nodeps /lab/triggers/*/*.rpm")
        set_up_docker(guest)
        yield guest


def start_container(guest: Guest, name: str, options: str = "") -> str:
    """Returns its ID."""
    return guest.out(f"docker run -d --network=none --security-opt apparmor=unconfined --name {name} {options} "
                     "busybox /bin/busybox sleep 999999")


def has_gpu(guest: Guest, name: str) -> bool:
    # After a reload, systemd 257 puts its filter back only when another unit of the slice starts.
    guest.run("systemd-run --quiet --wait true")
    return guest.succeeds(f"docker exec {name} /bin/busybox sh -c 'test -c /dev/nvidiactl && : <>/dev/nvidiactl'")


def run_and_count_reloads(guest: Guest, command: str) -> tuple[str, int]:
    """What the command printed, and how often systemd reloaded meanwhile."""
    output = guest.out(f": >/run/reloads; {command} 2>&1", timeout=600)
    print(output)
    return output, int(guest.out("wc -l </run/reloads"))
