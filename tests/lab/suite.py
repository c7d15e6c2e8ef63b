"""The release of Debian that guests run, and what each release lacks."""
import os
import platform

from .common import LabError, SOURCE

# For each release, the parts that a test may need and cannot have there, with the reason.
LACKS = {
    "bullseye": {
        "quadlet": "Podman 3.0 has no Quadlet",
        "cdi": "Podman 3.0 reads no CDI specs",
        "slurm": "Slurm 20.11 knows no cgroup v2, and Debian 11 has no NVML plugin for it",
        "sidecars": "they came with Kubernetes 1.28, and containerd 1.4 needs an older kubelet",
        "enrolled keys": "Debian 11's cloud kernel, which the guests run, takes no keys from shim",
        "versionlock": "Debian 11 has no plugins for dnf",
        "systemd-boot": "Debian 11 has no package of systemd-boot",
    },
    "bookworm": {
        "quadlet": "Podman 4.3 has no Quadlet",
        "zypper": "Debian 12's zypper cannot be installed beside dnf's plugins",
        "slurmd that holds the GPU": "Slurm 22.05 shuts NVML down once it has counted the GPUs",
    },
    "trixie": {
        "slurmd that closes the GPU": "Slurm 24.11 keeps NVML open for as long as slurmd runs",
    },
}
PARTS = {part for parts in LACKS.values() for part in parts}

OWN = platform.freedesktop_os_release().get("VERSION_CODENAME")
# Ubuntu 22.04 has a key for Debian 12's archive, and none for a later one.
SUITE = os.environ.get("LOCKSTEP_SUITE", "").strip().lower() or (OWN if OWN in LACKS else "bookworm")
if SUITE not in LACKS:
    raise LabError(f"LOCKSTEP_SUITE is {SUITE}, but a guest can run only {', '.join(LACKS)}")

MISSING = LACKS[SUITE]

# Goes before a command that builds something for the guest.
FOR_GUEST = [] if SUITE == OWN else [str(SOURCE / "tools/in-release"), SUITE]
