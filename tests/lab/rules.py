"""Three rules that hold for every gated upgrade, whatever the packages are called.

- Every package that is built from the driver's source is gated.
- The gate installs the driver and the kernel that the package manager's own upgrade would.
- After a rollback, the packages, their marks and the modules of every kernel are as before.

All that is expected comes from the package manager, and none of it from the gate's idea of a driver."""
import re
from fnmatch import fnmatchcase
from typing import Any, Callable, NamedTuple, Sequence

from .scratch_host import ScratchHost, USES_DNF5
from .survey import nothing_waits, survey

KERNEL_SOURCES = ["linux", "linux-signed*", "linux-meta*", "linux-restricted-*", "kernel"]

# A link that leads nowhere shows as modinfo's error.
MODULES = """
for file in $(find /lib/modules/ -name 'nvidia*.ko*' | sort); do
    echo $file $(modinfo -F version $file 2>&1) $(modinfo -F license $file 2>&1)
done
grep -s nvidia /lib/modules/*/modules.dep /dev/null | sort
"""


class Package(NamedTuple):
    name: str
    version: str
    source: str


class Apt:
    @staticmethod
    def installed(host: ScratchHost) -> set[Package]:
        """One that is not fully installed has its state in place of its version."""
        lines = host.run("dpkg-query -Wf '${db:Status-Status} ${Package}:${Architecture} ${Version} "
                         "${source:Package}\\n' | grep -Ev '^(config-files|not-installed) '").splitlines()
        return {Package(name, version if state == "installed" else state, source)
                for state, name, version, source in map(str.split, lines)}

    @staticmethod
    def marks(host: ScratchHost) -> list[str]:
        return host.run("apt-mark showmanual; apt-mark showhold | sed 's/^/held /'").splitlines()

    @staticmethod
    def upgrade_automatically(host: ScratchHost) -> None:
        host.run("unattended-upgrade")

    @staticmethod
    def not_gated(host: ScratchHost, names: set[str]) -> set[str]:
        patterns = host.run("apt-config dump --format '%v%n' Unattended-Upgrade::Package-Blacklist").split()
        return {name for name in names if not any(re.match(pattern, name.partition(":")[0]) for pattern in patterns)}

    @staticmethod
    def would_install(host: ScratchHost, options: str) -> set[Package]:
        output = host.run(f"apt-get --simulate {options} dist-upgrade")
        wanted = [f"'{name}={version}'" for name, version in re.findall(r"^Inst (\S+) [^(]*\((\S+)", output, re.M)]
        records = host.run(f"apt-cache show {' '.join(wanted)}").split("\n\n") if wanted else []
        fields = [dict(re.findall(r"^(\S+): (\S+)", record, re.M)) for record in records]
        return {Package(f"{each['Package']}:{each['Architecture']}", each["Version"],
                        each.get("Source", each["Package"])) for each in fields}


class Dnf:
    # Debian ships dnf-automatic's code without its script.
    AUTOMATIC = "python3 -c 'import sys, dnf.automatic.main as automatic; sys.exit(automatic.main([]))'"

    @staticmethod
    def query(host: ScratchHost, command: str) -> set[Package]:
        lines = host.run(f"{command} --qf '%{{NAME}} %{{EVR}} %{{SOURCERPM}}\\n'").splitlines()
        return {Package(name, version, source.rsplit("-", 2)[0]) for name, version, source in map(str.split, lines)}

    @staticmethod
    def installed(host: ScratchHost) -> set[Package]:
        return Dnf.query(host, "rpm -qa")

    @staticmethod
    def marks(host: ScratchHost) -> list[str]:
        return sorted(host.run("dnf --quiet --disablerepo='*' repoquery --userinstalled --qf '%{name}\\n'").split())

    @staticmethod
    def upgrade_automatically(host: ScratchHost) -> None:
        host.run("dnf5 automatic" if USES_DNF5 else Dnf.AUTOMATIC)

    @staticmethod
    def not_gated(host: ScratchHost, names: set[str]) -> set[str]:
        globs = host.run("sed -n 's/^excludepkgs *=//p' /etc/dnf/automatic.conf | tail -n 1").split()
        return {name for name in names if not any(fnmatchcase(name, glob) for glob in globs)}

    @staticmethod
    def would_install(host: ScratchHost, options: str) -> set[Package]:
        """dnf has no simulation that a program can read, but it downloads exactly what it would install."""
        host.run(f"rm -rf /run/simulation; mkdir /run/simulation; dnf --assumeyes {options} upgrade --downloadonly "
                 "--destdir /run/simulation")
        return Dnf.query(host, "find /run/simulation -name '*.rpm' | xargs -r rpm -qp")


Manager = type[Apt] | type[Dnf]


def state_of(host: ScratchHost, manager: Manager) -> set[str]:
    """What a rollback has to bring back, as lines that say what they are."""
    return {*(f"package {package.name} {package.version}" for package in manager.installed(host)),
            *(f"mark {mark}" for mark in manager.marks(host)),
            *(f"module {line}" for line in host.run(MODULES).splitlines())}


def library_version(host: ScratchHost) -> str:
    path = host.run("readlink -f $(ldconfig -p | sed -n 's/.*libnvidia-ml.so.1 (libc6,x86-64) => //p' | head -n 1)")
    return path.rpartition(".so.")[2]


def built_from(packages: set[Package], sources: Sequence[str]) -> set[Package]:
    return {package for package in packages if any(fnmatchcase(package.source, glob) for glob in sources)}


def assert_same(rule: str, found: set[Any], expected: set[Any]) -> None:
    assert found == expected, f"{rule}\n  missing: {sorted(expected - found)}\n  extra: {sorted(found - expected)}"


def install_pending(host: ScratchHost) -> Any:
    pending = survey(host, rollback="auto")
    assert pending["changes"] and not pending["objection"], pending

    # The service does not choose which kernel boots, so it promises no way back from such a reboot.
    assert pending["needs_reboot"] or not pending["no_way_back"], pending
    assert (answer := host.run("gate install")) == "done", answer
    return pending


def upgrade_by_the_rules(host: ScratchHost, manager: Manager, sources: Sequence[str], publish: Callable[[], object],
                         options: str = "") -> Any:
    """Takes the driver that publish() offers through the gate and a rollback, and installs it again.

    Returns its pending.json. The sources are globs for the source packages of the driver. The options go to the
    package manager's simulation."""
    survey(host, rollback="auto")
    old = library_version(host)
    driver = built_from(manager.installed(host), sources)
    assert driver, f"no installed package is built from {sources}"

    # No survey comes between the release and the automatic run.
    publish()
    manager.upgrade_automatically(host)
    before = manager.installed(host)
    assert_same("The automatic upgrade has changed the driver.", built_from(before, sources), driver)
    assert_same("These are not gated.", manager.not_gated(host, {package.name for package in driver}), set())

    as_before = state_of(host, manager)
    compared = [*sources, *KERNEL_SOURCES]
    expected = built_from(manager.would_install(host, options), compared)
    assert expected, "the package manager would upgrade neither the driver nor the kernel"

    if install_pending(host)["revision"]:
        # Two revisions of one driver go by their packages' version.
        old = max(package.version.split(":")[-1] for package in driver if old in package.version)
    upgraded = manager.installed(host)
    assert_same("The gate and the package manager disagree.", built_from(upgraded - before, compared), expected)

    # The daemon surveys after every change of the packages.
    assert nothing_waits(host, rollback="auto"), survey(host, rollback="auto")
    assert (answer := host.run(f"way-back restore {old}")) == "done", answer
    assert_same("The rollback has not restored the host.", state_of(host, manager), as_before)

    pending = install_pending(host)
    assert_same("The second install differs from the first.", manager.installed(host), upgraded)
    return pending
