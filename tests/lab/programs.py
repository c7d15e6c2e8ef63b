"""Kubernetes' programs, etcd, promtool, Slurm and parts of CUDA, fetched into the cache and never installed."""
import hashlib
import os
import shutil
import urllib.request
from pathlib import Path

from .common import cached, LabError, run
from .suite import SUITE

VERSION = "1.34.3"
NAMES = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"]
# Debian 11's containerd speaks only the CRI that later kubelets have dropped.
OLD_KUBELET = "1.24.3"
RELEASES = "https://dl.k8s.io/release"


def download(version: str, name: str, folder: Path) -> None:
    url = f"{RELEASES}/v{version}/bin/linux/amd64/{name}"
    with urllib.request.urlopen(url, timeout=600) as reply:
        program = reply.read()
    with urllib.request.urlopen(f"{url}.sha256", timeout=60) as reply:
        if hashlib.sha256(program).hexdigest() != reply.read().decode().split()[0]:
            raise LabError(f"the download of {name} does not match its checksum")
    (folder / name).write_bytes(program)
    (folder / name).chmod(0o755)


def fetch_kubernetes(folder: Path, version: str, packages: list[str], names: list[str]) -> None:
    if shutil.which("micromamba"):
        run("micromamba", "create", "-y", "-p", folder / "env", "-c", "conda-forge",
            *(f"{package}={version}" for package in packages), timeout=1200)
        (folder / "bin").symlink_to("env/bin")
        return

    (folder / "bin").mkdir()
    try:
        for name in names:
            download(version, name, folder / "bin")
    except OSError as error:
        raise LabError(f"cannot download Kubernetes {version} from {RELEASES}: {error}. Install micromamba.") from None


def kubernetes(name: str) -> Path:
    def fetch(folder: Path) -> None:
        fetch_kubernetes(folder, VERSION, ["kubernetes-server", "kubernetes-client"], NAMES)

    # All or none, since a kubectl that happens to be there may be of any version.
    if all(shutil.which(each) for each in NAMES):
        return Path(str(shutil.which(name)))
    return cached("kubernetes", [VERSION], fetch) / "bin" / name


def kubelet() -> Path:
    """One that works with the guest's containerd."""
    def fetch(folder: Path) -> None:
        fetch_kubernetes(folder, OLD_KUBELET, ["kubernetes-node"], ["kubelet"])

    if SUITE == "bullseye":
        return cached("kubelet", [OLD_KUBELET], fetch) / "bin/kubelet"
    return kubernetes("kubelet")


def unpack_debs(folder: Path, packages: list[str], sources: str = "") -> Path:
    """Downloads packages with a package list of its own, so the machine's apt is left as it is. Returns their tree."""
    (lists := folder / "lists/partial").mkdir(parents=True)
    options = [f"-oDir::State::Lists={lists.parent}", f"-oDir::Cache={folder}", "-oDebug::NoLocking=1",
               f"-oAPT::Sandbox::User={os.environ.get('USER', 'root')}"]
    if sources:
        (folder / "sources.list").write_text(sources)
        options += [f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-"]

    run("apt-get", *options, "update", timeout=600, check=False)
    run("apt-get", *options, "download", *packages, cwd=folder, timeout=1800)
    shutil.rmtree(lists.parent)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder / "tree", timeout=600)
    return folder / "tree"


def etcd() -> Path:
    # Installing the package would start a service on this machine.
    def fetch(folder: Path) -> None:
        unpack_debs(folder, ["etcd-server"])

    return Path(shutil.which("etcd") or cached("etcd", ["etcd-server"], fetch) / "tree/usr/bin/etcd")


def promtool() -> Path:
    # Newer releases have it in a package of its own.
    packages = "?name(^prometheus$)|?name(^promtool$)"

    def fetch(folder: Path) -> None:
        unpack_debs(folder, [packages])

    return Path(shutil.which("promtool") or cached("prometheus", [packages], fetch) / "tree/usr/bin/promtool")


def slurm() -> Path:
    """The tree of this machine's own release's packages."""
    packages = ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "libmunge2", "libhwloc15",
                "libnuma1", "liblua5.1-0"]
    return cached("slurm", [*packages], lambda folder: unpack_debs(folder, packages)) / "tree"


def cuda_toolkit() -> Path:
    """NVIDIA's headers and ptxas. CUDA 12 is the last that compiles for Maxwell and Pascal."""
    packages = ["cuda-cudart-dev_linux-64=12.9", "cuda-nvml-dev=12.9", "cuda-nvcc-tools=12.9"]

    def fetch(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise LabError("NVIDIA's headers and ptxas are fetched with micromamba. Install it.")
        run("micromamba", "create", "-y", "-p", folder / "env", "-c", "conda-forge", "--no-deps", *packages,
            timeout=1200)

    return cached("cuda", [*packages], fetch) / "env"
