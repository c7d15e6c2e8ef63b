"""lockstepctl check on folders with the files of dnf 5 and zypper. The lines are as the real programs write them."""
import fcntl

import pytest

from lab.cases import Cases, expect
from lab.host import Host, NEW, OLD

CASES = Cases()
case, healthy = CASES.case, CASES.healthy

KMP = "nvidia-open-driver-G06-signed-kmp-default"
CHECKSUM = "8f861258edaa3c7f2b89f11cea83556322c82e86"


def dnf5_lines(day, old, new):
    """Of dnf 5.4.4, with a password where a command line can have one."""
    messages = [
        f"--- DNF5 launched with arguments: \"dnf --setopt=nvidia.password=hunter2 upgrade nvidia-driver-{new}\" ---",
        f'RPM callback open file "/var/cache/libdnf5/cuda-0fba414b/packages/nvidia-settings-{new}-1.x86_64.rpm"',
        f'RPM callback install start "nvidia-driver-cuda-libs-3:{new}-1.fc43.x86_64" total 15184',
        f'RPM callback install stop "nvidia-driver-cuda-libs-3:{new}-1.fc43.x86_64" amount 15184 total 15184',
        f'RPM callback uninstall start "nvidia-driver-cuda-libs-3:{old}-1.fc43.x86_64" total 1',
        f'RPM callback uninstall stop "nvidia-driver-cuda-libs-3:{old}-1.fc43.x86_64" amount 1 total 1',
    ]
    return "".join(f"{day}T12:12:01+0000 [100] INFO {message}\n" for message in messages)


@case("mismatch", "reload", "library-module-mismatch", says="upgrade of nvidia-driver-cuda-libs on Tue 2026-03-03")
def the_log_of_dnf_5_names_the_upgrade(host):
    host.install(NEW).write("var/log/dnf5.log", dnf5_lines("2026-03-03", OLD, NEW))


@case("mismatch", "reload", "library-module-mismatch", says="(/var/log/dnf5.log.3)")
def the_log_of_dnf_5_has_been_rotated(host):
    host.install(NEW).write("var/log/dnf5.log.3", dnf5_lines("2026-03-03", OLD, NEW))
    host.write("var/log/dnf5.log", "2026-03-09T12:00:00+0000 [7] INFO DNF5 finished\n")


@case("mismatch", "reload", "library-module-mismatch", says="on Tue 2026-03-10")
def dnf_5_went_back_in_between(host):
    runs = [("2026-03-03", OLD, NEW), ("2026-03-05", NEW, OLD), ("2026-03-10", OLD, NEW)]
    host.install(NEW).write("var/log/dnf5.log", "".join(dnf5_lines(*run) for run in runs))


@case("mismatch", "reload", "library-module-mismatch", says=f"upgrade of {KMP} on Tue 2026-03-03")
def the_history_of_zypper_names_the_upgrade(host):
    host.install(NEW).write("var/log/zypp/history", "".join(f"{line}\n" for line in [
        "2026-03-01 12:00:00|radd   |nvidia|https://me:hunter2@mirror.example/nvidia|",
        f"2026-03-02 12:00:00|install|kernel-firmware-nvidia|{NEW}-1.1|noarch||updates|{CHECKSUM}|",
        "2026-03-03 12:12:00|command|root@gpu-host|'zypper' 'update' 'nvidia-compute-G06'|",
        f"# 2026-03-03 12:12:01 {KMP}-{NEW}_k6.4.0_150600.23.7-150600.3.7.1.x86_64.rpm installed ok",
        f"2026-03-03 12:12:01|install|{KMP}|{NEW}_k6.4.0_150600.23.7-150600.3.7.1|x86_64||updates|{CHECKSUM}|",
        f"2026-03-03 12:12:09|install|nvidia-compute-G06|{NEW}-30.1|x86_64||nvidia|{CHECKSUM}|",
    ]))


@case("mismatch", "manual", "library-module-mismatch", "packages-unfinished", says="before dnf 5.4.3")
def an_upgrade_by_dnf_5_was_cut_off(host):
    host.install(NEW).write("usr/bin/dnf5", "")
    host.write("var/lib/rpm/driver-packages.txt", "nvidia-driver-libs.x86_64\n" * 2)


@case("mismatch", "reload", "library-module-mismatch", says="upgrade of nvidia-driver-libs on Tue 2026-03-03")
def the_log_of_dnf_4_has_the_output_of_scripts(host):
    host.install(NEW).write("var/log/dnf.rpm.log",
                            f"2026-03-03T12:12:01+0000 SUBDEBUG Upgrade: nvidia-driver-libs-3:{NEW}-1.el9.x86_64\n"
                            "2026-03-03T12:12:02+0000 INFO + sign-file --pin hunter2 nvidia.ko\n")


@healthy
def suse_keeps_the_modules_of_several_versions(host):
    host.write("var/lib/rpm/driver-packages.txt", f"{KMP}.x86_64\n" * 3)


@healthy
def zypper_was_killed_and_its_pid_is_anothers(host):
    host.write("run/zypp.pid", "70\n")
    host.add_process(70, "python")


@pytest.mark.parametrize("name", CASES)
def test_case(host, name):
    CASES.check(host, name)


def test_nothing_is_judged_while_a_program_of_libzypps_has_its_lock(host):
    host.write("run/zypp.pid", "70\n")
    host.add_process(70, "packagekitd", maps="/usr/lib64/libzypp.so.1735.1.19")
    expect(host, "unknown", "none", {"packages-unfinished"}, "packagekitd (PID 70) holds /run/zypp.pid")


@pytest.mark.parametrize("mode, verdict", [(fcntl.LOCK_EX, "unknown"), (fcntl.LOCK_SH, "ok")])
def test_an_install_by_dnf_5_counts_and_a_query_does_not(host, mode, verdict):
    with open(host.write("var/lib/dnf/system-repo.lock", ""), "r+") as file:
        fcntl.lockf(file, mode)
        assert host.ask("check")[1]["verdict"] == verdict


def test_what_a_killed_dpkg_has_left_in_its_journal_counts(tmp_path):
    def stanza(state, architecture="amd64"):
        return f"Package: libnvidia-ml1\nStatus: install ok {state}\nArchitecture: {architecture}\nVersion: {OLD}-1\n\n"

    def codes():
        return [finding["code"] for finding in host.ask("check")[1]["findings"]]

    host = Host(tmp_path / "host").install(OLD).load(OLD)
    host.write("var/lib/dpkg/status", stanza("installed") + stanza("installed", "i386"))
    host.write("var/lib/dpkg/updates/0000", stanza("half-installed"))
    host.write("var/lib/dpkg/updates/0001", stanza("installed", "i386"))
    assert codes() == ["packages-unfinished"]

    host.write("var/lib/dpkg/updates/0002", stanza("installed"))
    host.write("var/lib/dpkg/updates/tmp.i", stanza("unpacked"))
    assert codes() == []
