"""Debian 12 in a folder, and Debian's real NVIDIA packages for it. Both are downloaded once, into the cache.

The archive moves, so no version is written down here. An upload is a folder with the packages of one version, and a
test decides which suite offers it. What the archive lacks is derived from what it has."""
import inspect
import os
import re
import shutil
from pathlib import Path

from .common import cached, progress, run, SUDO, write

RELEASE = "bookworm"
STABLE, SECURITY, BACKPORTS = RELEASE, f"{RELEASE}-security", f"{RELEASE}-backports"
SOURCE, OPEN_SOURCE, TESLA_SOURCE = ("nvidia-graphics-drivers", "nvidia-open-gpu-kernel-modules",
                                     "nvidia-graphics-drivers-tesla-535")

TOOLS = ["dkms", "openssl", "unattended-upgrades", "dpkg-repack", "initramfs-tools", "mount", "pciutils", "adduser",
         "libc6:i386"]
# A test has to unpack the headers of a new kernel and index its modules, and can do without most of them.
LEFT_OUT = ["/usr/share/man/*", "/usr/share/locale/*", "/lib/modules/*/kernel/*",
            "/usr/src/linux-headers-*-common/arch/*", "/etc/kernel/postinst.d/initramfs-tools"]
# Of the driver's source, what a host for CUDA has.
COMPUTE = ["libcuda1", "libnvidia-cfg1", "libnvidia-ml1", "libnvidia-pkcs11-openssl3", "libnvidia-ptxjitcompiler1",
           "firmware-nvidia-gsp", "nvidia-alternative", "nvidia-cuda-mps", "nvidia-detect", "nvidia-kernel-dkms",
           "nvidia-kernel-support", "nvidia-legacy-check", "nvidia-smi"]
TESLA = ["nvidia-tesla-535-kernel-dkms", "nvidia-tesla-535-smi", "libnvidia-tesla-535-cuda1"]
# One needs a desktop's libraries, and the other a toolchain for module-assistant.
NOT_TAKEN = ["nvidia-driver-full", "nvidia-kernel-source", "nvidia-open-kernel-source"]

Record = dict[str, str]


def upstream(version: str) -> str:
    return version.partition("-")[0]


def in_order(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def parse_records(text: str) -> list[Record]:
    return [dict(re.findall(r"^(\S+): (.*)", record, re.M)) for record in text.strip().split("\n\n")]


def source_of(record: Record) -> str:
    return record.get("Source", record["Package"]).split()[0]


def index(upload: Path) -> None:
    write(upload / "Packages", run("apt-ftparchive", "packages", upload.name, cwd=upload.parent, timeout=600).stdout)


class Download:
    """Fills a folder with "root", "headers" for each suite's Release file, and "uploads"."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder / "root"

        progress(f"installing Debian {RELEASE} and downloading NVIDIA's packages, which takes a few minutes")
        try:
            self.bootstrap()
            self.install_kernels()
            self.fetch_drivers()
            self.keep_release_headers()
            self.inside("sh", "-c", "rm -r /etc/apt/sources.list /var/lib/apt/lists/*; apt-get clean")
        finally:
            # So that whoever has run the tests can delete the cache.
            run(*SUDO, "chown", "-R", f"{os.getuid()}:{os.getgid()}", folder, timeout=600)

    def inside(self, *argv: object) -> str:
        return run(*SUDO, "setpriv", "--bounding-set=-sys_module", "chroot", self.root, "env", "-i", "--chdir=/mnt",
                   "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive", *argv, timeout=2400).stdout

    def bootstrap(self) -> None:
        add_backports = f'sed -i "1{{p; s/ {STABLE} / {BACKPORTS} /}}" "$1/etc/apt/sources.list"'

        # An interrupted mmdebstrap may leave its mounts behind.
        run(*SUDO, "unshare", "--mount", "mmdebstrap", "--variant=apt", "--architectures=amd64,i386",
            "--components=main,contrib,non-free,non-free-firmware", f"--setup-hook={add_backports}",
            "--skip=cleanup/apt/lists", "--dpkgopt=force-unsafe-io",
            *(f"--dpkgopt=path-exclude={path}" for path in LEFT_OUT), *(f"--include={name}" for name in TOOLS),
            RELEASE, self.root, timeout=2400)

    def records(self, *words: str) -> list[Record]:
        return parse_records(self.inside("apt-cache", "show", *words))

    def install_kernels(self) -> None:
        """Stable's kernel and the one before it. The security suite's is left for a test to publish."""
        meta = ["linux-image-cloud-amd64", "linux-headers-cloud-amd64"]
        in_stable = self.records(rf"?narrow(?codename(^{STABLE}$), ?name(^linux-headers-[0-9].*-cloud-amd64$))")
        older = sorted({record["Package"] for record in in_stable}, key=in_order)[-2]

        self.inside("apt-get", "-y", "--no-install-recommends", "install", *(f"{name}/{STABLE}" for name in meta),
                    older, older.replace("headers", "image"))
        self.fetch("kernel", "install", *meta)

    def fetch(self, name: str, verb: str, *packages: str) -> None:
        """With "install", also what they need and the root lacks."""
        self.inside("mkdir", "partial")
        self.inside("apt-get", "-y", "--no-install-recommends", "--download-only", "-oDir::Cache::Archives=/mnt", verb,
                    *packages)

        (upload := self.folder / "uploads" / name).mkdir(parents=True)
        run(*SUDO, "mv", *self.root.glob("mnt/*.deb"), upload)
        self.inside("rm", "-rf", "partial", "lock")

    def fetch_records(self, name: str, records: list[Record]) -> None:
        self.fetch(name, "download", *("{Package}:{Architecture}={Version}".format(**record) for record in records))

    def fetch_drivers(self) -> None:
        # nvidia-modprobe is built from a source of its own, and only some uploads come with a new one.
        sources = [SOURCE, OPEN_SOURCE, "nvidia-modprobe"]
        records = [record for record in self.records(*(f"?source-package(^{source}$)" for source in sources))
                   if record["Package"] not in NOT_TAKEN
                   and (record["Architecture"] != "i386" or record["Package"].startswith("lib"))]
        driver = [record for record in records if source_of(record) == SOURCE]

        versions = sorted({upstream(record["Version"]): record["Version"] for record in driver}.values(), key=in_order)
        for version in versions:
            modprobe = [record for record in records if record["Package"] == "nvidia-modprobe"
                        and upstream(record["Version"]) == upstream(version)]
            self.fetch_records(f"driver-{version}", modprobe + [
                record for record in driver if record["Version"] == version
                and (record["Architecture"] != "i386" or record["Package"] in COMPUTE)])

        modules = [record for record in records if source_of(record) == OPEN_SOURCE]
        self.fetch_records("open", [record for record in modules if record["Version"] == modules[0]["Version"]])

        # These two have all that the driver needs from other sources. What they have of the driver is taken out.
        names = {record["Package"] for record in driver}
        self.fetch("support", "install", f"nvidia-modprobe/{STABLE}", "nvidia-persistenced", *sorted(names))
        self.fetch("tesla", "install", f"nvidia-modprobe/{STABLE}", *TESLA)
        for name in names:
            for package in self.folder.glob(f"uploads/support/{name}_*"):
                package.unlink()
        for package in self.folder.glob("uploads/tesla/*"):
            if "tesla" not in package.name:
                package.rename(self.folder / "uploads/support" / package.name)

        for upload in self.folder.glob("uploads/*"):
            index(upload)

    def keep_release_headers(self) -> None:
        """The fields that pins and unattended-upgrades go by."""
        for suite in (STABLE, SECURITY, BACKPORTS):
            text = next(self.root.glob(f"var/lib/apt/lists/*_{suite}_InRelease")).read_text()
            fields = re.findall(r"^(?:Origin|Label|Suite|Codename|NotAutomatic|ButAutomaticUpgrades): .*\n", text, re.M)
            write(self.folder / "headers" / suite, "".join(fields))


def derive(package: Path, out: Path, old: str, new: str) -> None:
    """Packs it again under another version. A new driver's version also goes into the names of its files, its scripts
    and its dkms.conf. Its libraries and programs stay as they are."""
    def renamed(text: str) -> str:
        return text.replace(old, "\0").replace(upstream(old), upstream(new)).replace("\0", new)

    out.mkdir(exist_ok=True)
    run("dpkg-deb", "--raw-extract", package, tree := out / "tree", timeout=600)

    for path in [*tree.glob("DEBIAN/*"), *tree.glob("usr/src/*/dkms.conf")]:
        path.write_text(renamed(path.read_text()))
    for path in sorted(tree.rglob("*"), reverse=True):
        if path.is_symlink():
            target = renamed(os.readlink(path))
            path.unlink()
            path.symlink_to(target)
        path.rename(path.with_name(renamed(path.name)))

    # md5sums would no longer fit dkms.conf. dpkg computes them if a package has none.
    (tree / "DEBIAN/md5sums").unlink()
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z1", "--build", tree, out, timeout=600)
    shutil.rmtree(tree)


def next_version(version: str) -> str:
    *branch, last = upstream(version).split(".")
    return f"{'.'.join(branch)}.{int(last) + 1:02}-1"


class Archive:
    """The uploads are "support", "kernel", and "driver-", "open-" or "tesla-" with a version."""

    def __init__(self) -> None:
        recipe = [RELEASE, *TOOLS, *LEFT_OUT, *COMPUTE, *TESLA, *NOT_TAKEN, inspect.getsource(Download)]
        self.folder = cached("real-archive", [*recipe], Download)
        self.root = self.folder / "root"
        self.kernels = sorted((path.name for path in self.root.glob("lib/modules/*")), key=in_order)
        self.uploads = {path.name: path for path in self.folder.glob("uploads/*")}

        # Three upgrades need four versions, and the archive has three at most. So the last is a new revision.
        self.real_versions = sorted(map(self.version_of, self.folder.glob("uploads/driver-*")), key=in_order)
        self.versions = self.real_versions[-3:]
        newest = self.uploads[f"driver-{self.versions[-1]}"]
        while len(self.versions) < 3:
            self.versions.append(next_version(self.versions[-1]))
        self.versions.append(f"{self.versions[-1]}+lab1")

        # It has the open module and the Tesla packages in one version each.
        tesla = self.version_of(self.uploads["tesla"])
        self.tesla_versions = [tesla, next_version(tesla)]

        for version in self.versions:
            self.add(f"driver-{version}", newest, version, COMPUTE)
            self.add(f"open-{version}", self.uploads["open"], version, ["*"])
        for version in self.tesla_versions:
            self.add(f"tesla-{version}", self.uploads["tesla"], version, ["*"])

    @staticmethod
    def version_of(upload: Path) -> str:
        records = parse_records((upload / "Packages").read_text())
        return next(record["Version"] for record in records if record["Package"].endswith("-kernel-dkms"))

    def add(self, name: str, model: Path, version: str, packages: list[str]) -> None:
        """Unless the archive has that upload, it is derived from those packages of the model."""
        def build(folder: Path) -> None:
            for glob in packages:
                for package in model.glob(f"{glob}_*.deb"):
                    derive(package, folder / name, self.version_of(model), version)
            index(folder / name)

        if self.version_of(model) == version:
            self.uploads[name] = model
        elif name not in self.uploads:
            recipe = [model / "Packages", name, *packages, inspect.getsource(derive)]
            self.uploads[name] = cached("real-derived", recipe, build) / name
