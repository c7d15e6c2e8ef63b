"""apt and unattended-upgrades on a scratch host, set up as on Ubuntu."""
from .packages import Repository
from .scratch_host import ScratchHost, unattended_upgrades
from .ubuntu import ALLOWED_ORIGINS

SETTINGS = "/etc/apt/apt.conf.d/50lab"


def configure(host: ScratchHost, setting: str) -> None:
    host.run(f"cat >>{SETTINGS} <<'END'\n{setting}\nEND")


def set_up(host: ScratchHost, release: str) -> None:
    """It runs that kernel, which is still to be installed. Like most hosts, it has no dpkg-repack."""
    host.outside("cp", unattended_upgrades() / "usr/bin/unattended-upgrade", host.folder / "root/usr/bin")
    host.run("rm -rf /boot/* /lib/modules/* /usr/bin/dpkg-repack")
    configure(host, ALLOWED_ORIGINS)
    configure(host, 'APT::Sandbox::User "root"; APT::VersionedKernelPackages { "linux-.*"; };\n'
                    'Unattended-Upgrade::OnlyOnACPower "false";\n'
                    'Unattended-Upgrade::Skip-Updates-On-Metered-Connections "false";')
    host.boot(release)


def publish(host: ScratchHost, *repositories: Repository) -> None:
    """What was published before is gone."""
    lines = "".join(f"deb [trusted=yes] copy:/lab/{each.folder_in(host.lab)} ./\\n" for each in repositories)
    host.run(f"printf '{lines}' >/etc/apt/sources.list; apt-get update")


def install(host: ScratchHost, packages: str, *repositories: Repository) -> None:
    """Like the command apt, it keeps no downloads."""
    publish(host, *repositories)
    host.run(f"apt-get -y install {packages}; apt-get clean")


def kernels(host: ScratchHost) -> list[str]:
    return host.run("ls /boot | sed -n s/^vmlinuz-//p | sort -V").split()
