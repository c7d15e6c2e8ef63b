"""dnf and dnf-automatic on a scratch host, set up as on RHEL."""
from .packages import Repository
from .scratch_host import ScratchHost

AUTOMATIC_FILE = "/etc/dnf/automatic.conf"
SETTINGS = "[commands]\\napply_updates = yes\\nnetwork_online_timeout = 0\\n[emitters]\\nemit_via = stdio\\n"


def set_up(host: ScratchHost, release: str) -> None:
    """It runs that kernel, which is still to be installed."""
    host.run(f"rm -r /boot/* /lib/modules/*; printf '{SETTINGS}' >{AUTOMATIC_FILE};"
             "printf '[main]\\nbest=True\\ninstallonly_limit=2\\n' >/etc/dnf/dnf.conf")
    host.boot(release)


def take_only_security_updates(host: ScratchHost) -> None:
    host.run(f"sed -i '1a upgrade_type = security' {AUTOMATIC_FILE}")


def publish(host: ScratchHost, *repositories: Repository | str) -> None:
    """Each may also be a folder of the lab. What was published before is gone."""
    folders = [each if isinstance(each, str) else each.folder_in(host.lab) for each in repositories]
    text = "".join(f"[lab{i}]\\nname=lab\\ngpgcheck=0\\nmetadata_expire=0\\nbaseurl=file:///lab/{folder}\\n"
                   for i, folder in enumerate(folders))
    host.run(f"printf '{text}' >/etc/yum.repos.d/lab.repo")


def install(host: ScratchHost, packages: str, *repositories: Repository) -> None:
    publish(host, *repositories)
    host.run(f"dnf --assumeyes install {packages}")


def versions(host: ScratchHost, *names: str) -> list[str]:
    return host.run(f"rpm -q --qf '%{{VERSION}} ' {' '.join(names)}").split()
