"""What the gate takes and leaves, with the real apt and unattended-upgrades on packages shaped like Ubuntu's."""
import shutil

import pytest

from lab import ubuntu
from lab.driver import index_debs
from lab.scratch_host import deb, library, module, ScratchHost, unattended_upgrades
from lab.survey import nothing_waits, STATE, survey, upgrade

OLD, NEW, NEWEST, NEXT = "570.124.06", "570.133.20", "570.211.01", "580.142"
KERNELS = [f"6.8.0-{abi}-generic" for abi in (50, 51, 52, 53)]
SETTINGS = "/etc/apt/apt.conf.d/50lab"
DAY = 86400 * 10**6
SECOND = f"{ubuntu.REVISION}.2"


def add_driver(folder, version, more="", revision=ubuntu.REVISION):
    for name, fields in ubuntu.driver(version).items():
        files = library(version) if name.startswith("libnvidia-compute") else {}
        deb(folder, name, f"{version}-{revision}", files, fields.replace(ubuntu.REVISION, revision) + more)


def add_kernel(folder, release, version):
    package_version = release.removesuffix("-generic")
    files = {f"linux-image-{release}": {f"boot/vmlinuz-{release}": b""},
             f"linux-modules-nvidia-570-{release}": module(version, release)}
    for name, fields in ubuntu.kernel(release, package_version, version).items():
        deb(folder, name, package_version, files.get(name, {}), fields)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    shutil.copytree(unattended_upgrades(), lab / "unattended-upgrades", symlinks=True)

    for version in (OLD, NEW, NEWEST, NEXT):
        add_driver(lab / version, version)
    add_driver(lab / "revised", OLD, revision=SECOND)
    for name, fields in ubuntu.transitional(NEWEST, NEXT).items():
        deb(lab / "transitional", name, f"{NEWEST}-{ubuntu.TRANSITIONAL_REVISION}", fields=fields)
    for release in KERNELS:
        add_kernel(lab / release, release, OLD)
    deb(lab / "gds", "nvidia-fs-dkms", "2.22.3")

    shutil.copytree(lab / NEWEST, lab / "vendor")
    index_debs(lab / "vendor", "Vendor, Inc.")
    add_driver(lab / "phased", NEWEST, "\nPhased-Update-Percentage: 10")
    return lab


def publish(host, *folders):
    lines = "".join(f"deb [trusted=yes] copy:/lab/{folder} ./\\n" for folder in folders)
    host.run(f"printf '{lines}' >/etc/apt/sources.list; apt-get update")


def configure(host, setting):
    host.run(f"cat >>{SETTINGS} <<'END'\n{setting}\nEND")


def install(host, packages, *folders):
    publish(host, *folders)
    host.run(f"apt-get -y install {packages}")


@pytest.fixture
def scratch(tmp_path, lab):
    host = ScratchHost(tmp_path, lab)
    host.run("cp /lab/unattended-upgrades/usr/bin/unattended-upgrade /usr/bin; rm -r /boot/* /lib/modules/*")
    configure(host, 'Unattended-Upgrade::Origins-Pattern { "origin=Lab"; }; APT::Sandbox::User "root";\n'
                    'APT::VersionedKernelPackages { "linux-.*"; }; Unattended-Upgrade::OnlyOnACPower "false";\n'
                    'Unattended-Upgrade::Skip-Updates-On-Metered-Connections "false";')
    host.boot(KERNELS[0])
    yield host
    host.close()


def use_dkms(host, version):
    headers = f"/lib/modules/{KERNELS[0]}/build"
    host.run(f"mkdir -p {headers}; touch {headers}/Makefile /boot/vmlinuz-{KERNELS[0]}")
    install(host, "nvidia-driver-570", version)
    return host


@pytest.fixture
def dkms(scratch):
    return use_dkms(scratch, OLD)


@pytest.fixture
def precompiled(scratch):
    install(scratch, "linux-image-generic linux-modules-nvidia-570-generic nvidia-driver-570", OLD, KERNELS[0])
    assert "nvidia-dkms-570" not in scratch.debs()
    return scratch


def libraries(host):
    return host.run("ls /usr/lib/*/libnvidia-ml.so.*.*").rpartition(".so.")[2]


def kernels(host):
    return [name.removeprefix("vmlinuz-") for name in host.run("ls /boot").split()]


def test_a_branch_jump_through_transitional_packages_waits_and_is_then_installed(scratch):
    host = use_dkms(scratch, NEWEST)
    before = host.debs()
    publish(host, "transitional", NEXT)

    pending = survey(host)
    assert (pending["version"], pending["objection"]) == (NEXT, None)
    assert all(change["to"] for change in pending["changes"])
    host.run("unattended-upgrade")
    assert host.debs() == before

    assert upgrade(host) == libraries(host) == NEXT
    assert host.run("apt-mark showmanual") == "nvidia-driver-570"
    assert nothing_waits(host)


@pytest.mark.slow
def test_a_jump_whose_next_branch_is_not_published_yet_is_not_begun(scratch):
    host = use_dkms(scratch, NEWEST)
    publish(host, "transitional")
    assert nothing_waits(host)


def test_a_pinned_branch_does_not_jump(dkms):
    publish(dkms, NEWEST, "transitional", NEXT)
    assert upgrade(dkms, version="570.*") == libraries(dkms) == NEWEST
    assert nothing_waits(dkms, version="570.*") and "nvidia-driver-580" not in dkms.debs()


@pytest.mark.slow
def test_a_pinned_version_is_reached_in_another_branch_and_back(dkms):
    publish(dkms, OLD, NEXT)
    assert nothing_waits(dkms)

    for version in (NEXT, OLD):
        assert upgrade(dkms, version=version) == libraries(dkms) == version
        assert dkms.run("apt-mark showmanual") == f"nvidia-driver-{ubuntu.branch_of(version)}"


def test_the_newest_version_that_is_allowed_is_taken(dkms):
    publish(dkms, NEW, NEWEST)
    assert survey(dkms)["version"] == NEWEST
    assert survey(dkms, rejected=[NEWEST])["version"] == NEW
    assert f"On offer: {NEWEST}, {NEW}" in survey(dkms, version="575.*")["objection"]

    young = survey(dkms, min_age=DAY)
    assert young["too_young"] and 0 < young["ripe_at"] - young["surveyed"] < DAY

    assert upgrade(dkms, version=NEW) == libraries(dkms) == NEW


PIN = "printf 'Package: *nvidia*\\nPin: version {}*\\nPin-Priority: {}\\n' >/etc/apt/preferences.d/lab"
RULES = {
    "another origin": ("vendor", "", "", NEW),
    "that origin by pattern": ("vendor", r'Origins-Pattern:: "o=Vendor\, Inc.";', "", NEWEST),
    "that origin by a pair": ("vendor", 'Allowed-Origins:: "Vendor*:*";', "", NEWEST),
    "a pattern of which one term fails": ("vendor", 'Origins-Pattern:: "o=Vendor*,n=${distro_codename}";', "", NEW),
    "an update that is being phased": ("phased", "", "", NEW),
    "a pin for a version": (NEWEST, "", PIN.format(NEW, 600), NEW),
    "a pin against a version": (NEWEST, "", PIN.format(NEWEST, -1), NEW),
    "a pin for the installed version": (NEWEST, "", PIN.format(OLD, 1001), None),
    "a hold": (NEWEST, "", "apt-mark hold '.*nvidia.*'", None),
    "the administrator's blacklist": (NEWEST, 'Package-Blacklist:: ".*nvidia";', "", None),
    "a whitelist without the driver": (NEWEST, 'Package-Whitelist:: "openssl";', "", None),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_it_takes_what_unattended_upgrades_would(dkms, rule):
    folder, setting, script, version = RULES[rule]
    publish(dkms, NEW, folder)
    configure(dkms, setting and f"Unattended-Upgrade::{setting}")
    dkms.run(script)

    pending = survey(dkms)
    assert (pending["version"], pending["objection"]) == (version, None)


@pytest.mark.slow
def test_a_mistake_in_apts_settings_is_named(dkms):
    configure(dkms, 'Unattended-Upgrade::Origins-Pattern:: "orign=Lab";')
    assert '"orign=Lab" is not understood' in survey(dkms)["objection"]


@pytest.mark.slow
def test_a_missing_unattended_upgrades_is_named(dkms):
    dkms.run("rm /usr/bin/unattended-upgrade")
    assert "unattended-upgrades is not installed" in survey(dkms)["objection"]


@pytest.mark.slow
def test_a_release_after_the_survey_changes_nothing_that_is_installed(dkms):
    publish(dkms, NEW)
    survey(dkms)
    publish(dkms, NEW, NEWEST)
    assert dkms.run("gate install") == "done" and libraries(dkms) == NEW


def test_a_new_revision_waits_for_its_age_and_can_be_rejected_alone(precompiled):
    revision = f"{OLD}-{SECOND}"
    publish(precompiled, "revised")
    pending = survey(precompiled, min_age=DAY)
    assert (pending["version"], pending["revision"], pending["too_young"]) == (OLD, revision, True)
    assert not survey(precompiled)["too_young"]

    # A new kernel does not wait with it.
    publish(precompiled, "revised", KERNELS[1])
    upgrade(precompiled, rejected=[revision])
    assert kernels(precompiled) == KERNELS[:2]
    assert precompiled.debs()["libnvidia-compute-570"] == f"{OLD}-{ubuntu.REVISION}"


def test_each_revision_has_its_own_saved_set(precompiled):
    before = precompiled.debs()
    publish(precompiled, OLD, KERNELS[0], "revised")
    upgrade(precompiled, rollback="auto")
    assert survey(precompiled, rollback="auto")["revision"] is None
    assert precompiled.run(f"ls {STATE}/saved").split() == [OLD, f"{OLD}-{SECOND}"]

    assert precompiled.run(f"way-back restore {OLD}-{ubuntu.REVISION}") == "done"
    assert precompiled.debs() == before and precompiled.run(f"ls {STATE}/saved") == OLD


def in_the_install(host, command):
    """Runs it once, from the first script of a package that calls ldconfig."""
    host.run("mkdir -p /usr/local/sbin; "
             f"printf '#!/bin/sh\\nrm $0\\n%s\\n' '{command}' >/usr/local/sbin/ldconfig; "
             "chmod +x /usr/local/sbin/ldconfig")
    configure(host, 'DPkg::Path "/usr/local/sbin:/usr/sbin:/usr/bin";')


@pytest.mark.parametrize("victims, status", [("dpkg", "failed"), ("dpkg python3", "unknown")])
def test_an_install_that_is_killed_has_begun(precompiled, victims, status):
    before = precompiled.debs()
    publish(precompiled, OLD, KERNELS[0], "revised")
    assert not survey(precompiled, rollback="auto")["objection"]

    # The host has a PID namespace of its own.
    in_the_install(precompiled, f"kill -KILL $(pidof {victims})")
    answer = precompiled.run("gate install")
    assert answer.split()[0] == status and "did not begin" not in answer
    assert precompiled.run("ls /var/lib/dpkg/updates/0000")

    assert precompiled.run(f"way-back restore {OLD}-{ubuntu.REVISION}") == "done"
    assert precompiled.debs() == before and precompiled.run("dpkg --audit") == ""


@pytest.mark.parametrize("command, cause", [
    ("false", "Problem executing scripts DPkg::Pre-Invoke"),
    ("kill -KILL $(pidof python3)", "main.py install apt"),
])
def test_an_install_that_ends_before_dpkg_has_not_begun(dkms, command, cause):
    publish(dkms, NEW)
    survey(dkms)
    configure(dkms, f'DPkg::Pre-Invoke {{ "{command}"; }};')
    assert (answer := dkms.run("gate install")).startswith("refused\nThe install did not begin") and cause in answer
    assert libraries(dkms) == OLD


def test_an_install_waits_for_each_of_dpkgs_locks(dkms):
    publish(dkms, NEW)
    survey(dkms)
    for lock in ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock"):
        answer = dkms.run_with_lock(lock, "gate install")
        assert answer == f"deferred\nThe install did not begin: a package manager holds {lock}"
    assert libraries(dkms) == OLD


def test_gpudirect_storage_does_not_cost_the_kernel_its_protection(precompiled):
    install(precompiled, "nvidia-fs-dkms", "gds", KERNELS[1])
    survey(precompiled)
    precompiled.run("unattended-upgrade")
    assert kernels(precompiled) == KERNELS[:1]

    precompiled.run("gate lift; unattended-upgrade")
    assert kernels(precompiled) == KERNELS[:2]


def test_old_kernels_go_but_not_the_running_one(precompiled):
    for release in KERNELS[1:]:
        publish(precompiled, OLD, release)
        assert upgrade(precompiled) == OLD
    assert kernels(precompiled) == KERNELS

    survey(precompiled)
    precompiled.run("unattended-upgrade")

    # apt keeps the two newest by itself.
    assert kernels(precompiled) == [KERNELS[0], *KERNELS[2:]]
    assert f"linux-modules-nvidia-570-{KERNELS[1]}" not in precompiled.debs()


@pytest.mark.slow
def test_lifting_the_gate_leaves_no_trace(precompiled):
    before = precompiled.run("apt-config dump")
    survey(precompiled)
    assert precompiled.run("apt-config dump") != before
    assert precompiled.run("gate lift; apt-config dump") == before
