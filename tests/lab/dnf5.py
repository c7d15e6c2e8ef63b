"""What a host with dnf 5 has, for a machine that may have none."""
from .scratch_host import ScratchHost


def lock_versions(host: ScratchHost, name: str, *conditions: str) -> None:
    """One entry, whose conditions are "KEY COMPARATOR VALUE"."""
    text = f'version = "1.0"\n[[packages]]\nname = "{name}"\n'
    for key, comparator, value in map(str.split, conditions):
        text += f'[[packages.conditions]]\nkey = "{key}"\ncomparator = "{comparator}"\nvalue = "{value}"\n'
    host.run(f"echo '{text}' >/etc/dnf/versionlock.toml")


def pretend_dnf5(host: ScratchHost) -> None:
    """The host then has the command of dnf 5, and only the library of dnf 4."""
    host.run("rm -rf /usr/lib*/python3*/*-packages/libdnf5; touch /usr/bin/dnf5; chmod +x /usr/bin/dnf5;"
             "ln -sf dnf5 /usr/bin/dnf")
