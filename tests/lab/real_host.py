"""A throw-away overlay of Debian 12, in which Debian's real NVIDIA packages are installed with no guest or network.

apt, unattended-upgrades, DKMS and all maintainer scripts are real. The programs in "wrappers" stand in for the
compiler, the running kernel's name and systemd."""
import re
import subprocess
from pathlib import Path

from .common import LabError, run, SOURCE, SUDO
from .host import BUILD
from .real_archive import Archive, BACKPORTS, SECURITY, STABLE
from .scratch_host import ScratchHost

WRAPPERS = Path(__file__).with_name("wrappers")
PROGRAMS = [BUILD / "tests/host/gate", BUILD / "tests/host/way-back", BUILD / "lockstepctl"]
APT = "apt-get -qy -o Dpkg::Use-Pty=0"

# The overlay's changes go to a tmpfs that only this mount namespace has. Of its size, a test uses about 2 GiB: the rest
# is the room that the survey asks for. The root is a mount of its own, so that a test build can make it read-only.
SET_UP = """
read -r pid _ </proc/self/stat
mount -t tmpfs -o size=8g scratch "$1" && cd "$1"
mkdir upper work root
mount -t overlay -o "xino=on,lowerdir=$2,upperdir=upper,workdir=work" scratch root
cd root
shift 2

mount -t proc proc proc
mount -t tmpfs dev dev
for device in null zero full random urandom; do
    touch dev/$device && mount --bind /dev/$device dev/$device
done
ln -s /proc/self/fd dev/fd

while [ $# -gt 0 ]; do
    mkdir -p "./$2" && mount --bind -o ro "$1" "./$2"
    shift 2
done
echo "$pid"
exec cat
"""

CONFIGURE = """
for program in make uname; do
    mv /usr/bin/$program /usr/bin/$program.real
done
cp /lab/wrappers/* /usr/bin
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
echo 'APT::Sandbox::User "root"; Unattended-Upgrade::OnlyOnACPower "false";
      Unattended-Upgrade::Skip-Updates-On-Metered-Connections "false";' >/etc/apt/apt.conf.d/60lab
"""

PUBLISH = """
rm -rf /srv/{suite}; mkdir /srv/{suite}; cd /srv/{suite}
touch Packages
for upload in {uploads}; do
    ln -s /lab/uploads/$upload .
    sed "s,^Filename: [^/]*,Filename: $upload," $upload/Packages >>Packages
done
cp /lab/headers/{suite} Release
printf 'Date: %s\\nSHA256:\\n %s %s Packages\\n' "$(date -Ru)" $(sha256sum Packages | cut -c-64) \\
    $(stat -c %s Packages) >>Release
echo 'deb [trusted=yes] copy:/srv/{suite} ./' >/etc/apt/sources.list.d/{suite}.list
rm -f /var/lib/apt/lists/*_{suite}_*
"""


class RealHost(ScratchHost):
    def __init__(self, folder: Path, archive: Archive) -> None:
        """It has two kernels, runs the older one, and has no driver yet."""
        mounts = {"lab/wrappers": WRAPPERS, "lab/headers": archive.folder / "headers",
                  "usr/local/share/gpu-lockstep/helpers": SOURCE / "src/host/upgrade/helpers",
                  **{f"lab/uploads/{name}": path for name, path in archive.uploads.items()}}

        self.folder = folder
        self.holder = subprocess.Popen(
            [*SUDO, "unshare", "--mount", "--pid", "--net", "--fork", "sh", "-ec", SET_UP, "-", folder, archive.root,
             *(word for target, source in mounts.items() for word in (source, target))],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = self.holder.stdout.readline().strip()
        if not self.pid:
            raise LabError(f"an overlay of {archive.root} cannot be mounted")

        self.run(CONFIGURE)
        self.add_programs()
        self.boot(archive.kernels[0])

    def add_programs(self) -> None:
        """They were built for this machine, which may run another release. So they come with its libraries."""
        home = "/usr/local/lib/lab"
        libraries = sorted(set(re.findall(r"(/\S+) \(0x", run("ldd", *PROGRAMS).stdout)))

        self.run(f"mkdir {home}")
        self.outside("cp", *PROGRAMS, *libraries, f"{self.folder}/root{home}")
        for program in PROGRAMS:
            script = f'#!/bin/sh\\nexec {home}/ld-linux-x86-64.so.2 --library-path {home} {home}/{program.name} "$@"\\n'
            self.run(f"cd /usr/local/bin; printf '{script}' >{program.name}; chmod +x {program.name}")

    def run(self, script: str, check: bool = True) -> str:
        """NVIDIA's scripts and programs load modules if they may, and here the kernel is the machine's."""
        return run(*SUDO, "nsenter", "--target", self.pid, "--mount", "--pid", "--net",
                   "setpriv", "--bounding-set=-sys_module", "chroot", self.folder / "root",
                   "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive",
                   "sh", "-ec", script, check=check, timeout=1200).stdout.strip()

    def debs(self) -> dict[str, str]:
        """The version of each package, or its state if it is not fully installed. Only i386 shows in a name."""
        lines = self.run("dpkg-query -Wf '${db:Status-Status} ${binary:Package} ${Version}\\n'").splitlines()
        return {name.removesuffix(":amd64"): version if state == "installed" else state
                for state, name, version in map(str.split, lines) if state != "config-files"}

    def publish(self, stable: list[str] = [], security: list[str] = [], backports: list[str] = []) -> None:
        """Each suite then has these uploads and no others, under the real suite's origin, label and names."""
        for suite, uploads in ((STABLE, ["support", *stable]), (SECURITY, security), (BACKPORTS, backports)):
            self.run(PUBLISH.format(suite=suite, uploads=" ".join(uploads)))
        self.run(f"{APT} update")

    def install(self, packages: str) -> None:
        """As a person would, with the packages that they recommend."""
        self.run(f"{APT} install {packages}")
