"""How Ubuntu's packages of the driver relate to each other. Each function gives control fields by package name."""
Fields = dict[str, str]

REVISION = "0ubuntu0.24.04.2"
# The last upload of a branch keeps its upstream version.
TRANSITIONAL_REVISION = "0ubuntu1.24.04.1"
PARTS = ["nvidia-driver", "libnvidia-compute", "nvidia-kernel-common", "nvidia-dkms"]


def branch_of(version: str) -> str:
    return version.split(".")[0]


def any_revision(part: str, version: str) -> str:
    name = f"{part}-{branch_of(version)}"
    return f"{name} (<= {version}-1), {name} (>= {version})"


def only_one(virtual: str, provides: str = "") -> str:
    """Every branch has these, which keeps two of them from being installed together."""
    return f"Provides: {virtual}{provides}\nConflicts: {virtual}\nReplaces: {virtual}"


def driver(version: str) -> Fields:
    branch = branch_of(version)
    common = f"nvidia-kernel-common-{branch}-{version}"
    firmware = f"nvidia-firmware-{branch}-{version}"

    return {
        f"nvidia-driver-{branch}":
            f"Depends: libnvidia-compute-{branch} (= {version}-{REVISION}), {any_revision('nvidia-dkms', version)}",
        f"libnvidia-compute-{branch}": f"Depends: {common}\n{only_one('libnvidia-compute')}",
        f"nvidia-kernel-common-{branch}": f"Depends: {firmware}\n{only_one('nvidia-kernel-common', f', {common}')}",
        f"nvidia-dkms-{branch}":
            f"Depends: {any_revision('nvidia-kernel-common', version)}\n{only_one('nvidia-dkms-kernel')}",
        firmware: "Section: non-free/libs",
    }


def transitional(version: str, successor: str) -> Fields:
    return {f"{part}-{branch_of(version)}": f"Section: non-free/oldlibs\nDepends: {part}-{branch_of(successor)}"
            for part in PARTS}


def kernel(release: str, package_version: str, version: str) -> Fields:
    """A kernel with its precompiled module of that driver, and the two metapackages that bring them."""
    modules = f"linux-modules-nvidia-{branch_of(version)}"
    common = any_revision("nvidia-kernel-common", version)

    return {
        f"linux-image-{release}": "Section: kernel",
        "linux-image-generic": f"Depends: linux-image-{release}",
        f"{modules}-{release}": f"Depends: linux-image-{release}, {common}",
        f"{modules}-generic": f"Depends: {modules}-{release} (= {package_version}), {common}\n"
                              f"Provides: nvidia-dkms-{branch_of(version)} (= {version}-1)",
    }
