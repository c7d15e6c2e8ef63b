"""A throw-away overlay of this machine with no packages, network or processes, in which dpkg and rpm run for real."""
import platform
import subprocess
from pathlib import Path

from .common import cached, LabError, run, SOURCE, SUDO
from .driver import index_debs
from .host import BUILD, compile_c, module_file, MULTIARCH
from .packages import Deb, Files, Rpm

KERNEL = platform.release()
USES_DNF5 = Path("/usr/bin/dnf").resolve().name == "dnf5"

# The overlay's changes go to a tmpfs that only this mount namespace has.
SET_UP = f"""
read -r pid _ </proc/self/stat
mount -t tmpfs -o size=2g scratch "$1" && cd "$1"
mkdir upper work root
mount -t overlay -o xino=on,lowerdir=/,upperdir=upper,workdir=work scratch root
cd root
for folder in run boot sys var/lib var/cache etc/apt etc/dnf etc/yum.repos.d etc/rpm etc/zypp usr/lib/modules; do
    mkdir -p $folder ../$folder && mount --bind ../$folder $folder
done
mkdir -p lab usr/local/share/gpu-lockstep/helpers
mount -t proc proc proc
mount --rbind /dev dev
mount --bind -o ro "$2" lab
mount --bind -o ro "$3" usr/local/share/gpu-lockstep/helpers
cp "$4"/tests/host/gate "$4"/tests/host/way-back "$4"/lockstepctl "$4"/gpu-lockstepd usr/local/bin
rm -f .dockerenv etc/dpkg/dpkg.cfg.d/*
mkdir -p var/lib/dpkg/info var/lib/dpkg/updates var/lib/apt/lists/partial var/cache/apt/archives/partial \\
    etc/apt/apt.conf.d etc/apt/preferences.d etc/dnf/plugins etc/dnf/vars usr/lib/modules/{KERNEL}
touch var/lib/dpkg/status boot/vmlinuz-{KERNEL} usr/lib/modules/{KERNEL}/modules.order
echo '%_dbpath /var/lib/rpm' >etc/rpm/macros
echo 9 >etc/dnf/vars/releasever
printf '[main]\\nenabled=0\\n' >etc/dnf/plugins/local.conf
printf '[main]\\nlocklist=/etc/dnf/plugins/versionlock.list\\n' >etc/dnf/plugins/versionlock.conf
touch etc/dnf/plugins/versionlock.list
echo "$pid"
exec cat
"""


def library(version: str) -> Files:
    return {f"{MULTIARCH}/libnvidia-ml.so.{version}":
            compile_c("int nvml;", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1")}


def module(version: str, release: str = KERNEL) -> Files:
    return {f"usr/lib/modules/{release}/kernel/nvidia.ko": module_file(version)}


# What the packages' scripts would do.
INDEX = "ldconfig; for release in $(ls /lib/modules); do depmod $release 2>/dev/null; done"


def deb(repository: Path, name: str, version: str, files: Files = {}, fields: str = "", postinst: str = INDEX) -> None:
    Deb(name, version, fields=fields, files=files, scripts={"postinst": postinst}).build(repository)
    index_debs(repository)


def rpm(repository: Path, name: str, version: str, files: Files = {}, fields: str = "",
        scripts: str = f"%posttrans\n{INDEX}", release: int = 1) -> None:
    Rpm(name, f"{version}-{release}", fields=fields, files=files, scripts=scripts).build(repository)
    run("createrepo_c", repository)


def unattended_upgrades() -> Path:
    """Its files. The package is not installed on this machine, which it would then upgrade."""
    def build(folder: Path) -> None:
        run("apt-get", "download", "unattended-upgrades", cwd=folder)
        run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "files")

    return cached("unattended-upgrades", [], build) / "files"


class ScratchHost:
    def __init__(self, folder: Path, lab: Path) -> None:
        """The lab folder appears as /lab."""
        self.folder, self.lab = folder, lab
        self.holder = subprocess.Popen(
            [*SUDO, "unshare", "--mount", "--pid", "--net", "--fork", "sh", "-ec", SET_UP, "-", folder, lab,
             SOURCE / "src/host/upgrade/helpers", BUILD],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = self.holder.stdout.readline().strip()
        if not self.pid:
            raise LabError("an overlay of this machine cannot be mounted")

    def close(self) -> None:
        self.holder.communicate(timeout=60)

    def outside(self, *argv: object, check: bool = True) -> str:
        return run(*SUDO, "nsenter", "--target", self.pid, "--mount", "--pid", "--net", *argv,
                   check=check).stdout.strip()

    def run(self, script: str, check: bool = True) -> str:
        return self.outside("chroot", self.folder / "root", "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
                            "sh", "-ec", script, check=check)

    def run_with_lock(self, path: str, command: str) -> str:
        """Another process holds the file's lock meanwhile."""
        hold = f"import fcntl, os; fcntl.lockf(lock := open('{path}', 'w'), fcntl.LOCK_EX); os.system('{command}')"
        return self.run(f'mkdir -p $(dirname {path}); python3 -c "{hold}"')

    def boot(self, release: str) -> None:
        """Only the release changes."""
        self.run(f"echo {release} >/run/release; mountpoint -q /proc/sys/kernel/osrelease ||"
                 "mount --bind /run/release /proc/sys/kernel/osrelease")

    def debs(self) -> dict[str, str]:
        """The version of each package, or its state if it is not fully installed."""
        lines = self.run("dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\\n'").splitlines()
        return {name: version if state == "installed" else state
                for state, name, version in map(str.split, lines) if state != "config-files"}

    def serve_lab(self) -> str:
        """Returns its URL, on the host's own loopback."""
        self.run("ip link set lo up; cd /lab; python3 -m http.server --bind 127.0.0.1 80 >/dev/null 2>&1 &"
                 "until grep -q ' 0100007F:0050 ' /proc/net/tcp; do sleep 0.05; done")
        return "http://127.0.0.1"

    def leave_free(self, mebibytes: int) -> None:
        used = int(self.outside("df", "--output=used", "-BM", self.folder).split()[-1].rstrip("M"))
        self.outside("mount", "-o", f"remount,size={used + mebibytes}m", self.folder)
