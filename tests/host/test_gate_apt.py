"""What the gate takes and leaves, with the real apt and unattended-upgrades on packages shaped like Ubuntu's."""
import pytest

from lab import scratch_apt, ubuntu
from lab.common import run
from lab.packages import Deb
from lab.rules import library_version
from lab.scratch_apt import configure, install, kernels, publish
from lab.survey import nothing_waits, STATE, survey, upgrade
from lab.ubuntu import Driver, Kernel, pocket

OLD, NEW, NEWEST, NEXT = "570.124.06", "570.133.20", "570.211.01", "580.142"
KERNELS = [Kernel(f"6.8.0-{abi}.{abi}") for abi in (100, 101, 102, 103)]
RELEASES = [kernel.release for kernel in KERNELS]
DAY = 86400 * 10**6
SECOND = f"{ubuntu.REVISION}.2"


def driver(version, revision=ubuntu.REVISION):
    return pocket(ubuntu.driver_debs(Driver(version, revision=revision)))


def kernel(number):
    """With its module of the old driver."""
    return pocket([*ubuntu.kernel_debs(KERNELS[number]), *ubuntu.module_debs(Driver(OLD), KERNELS[number])])


def transitional():
    return pocket(ubuntu.transitional_debs(Driver(NEWEST), Driver(NEXT)))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture
def scratch(scratch):
    scratch_apt.set_up(scratch, RELEASES[0])
    return scratch


def use_dkms(host, version):
    install(host, f"linux-image-{RELEASES[0]} linux-headers-{RELEASES[0]} nvidia-driver-570", driver(version),
            pocket(ubuntu.kernel_debs(KERNELS[0])))
    return host


@pytest.fixture
def dkms(scratch):
    return use_dkms(scratch, OLD)


@pytest.fixture
def precompiled(scratch):
    install(scratch, ubuntu.precompiled(Driver(OLD), KERNELS[0]), driver(OLD), kernel(0))
    assert "nvidia-dkms-570" not in scratch.debs()
    return scratch


@pytest.mark.slow
def test_a_branch_jump_through_transitional_packages_waits_and_is_then_installed(scratch):
    host = use_dkms(scratch, NEWEST)
    before = host.debs()
    publish(host, transitional(), driver(NEXT))

    pending = survey(host)
    assert (pending["version"], pending["objection"]) == (NEXT, None)
    assert [change["name"] for change in pending["changes"] if not change["to"]] == [f"nvidia-firmware-570-{NEWEST}"]
    host.run("unattended-upgrade")
    assert host.debs() == before

    assert upgrade(host) == library_version(host) == NEXT
    assert host.run("apt-mark showmanual | grep nvidia") == "nvidia-driver-570"
    assert nothing_waits(host)


@pytest.mark.slow
def test_a_jump_whose_next_branch_is_not_published_yet_is_not_begun(scratch):
    host = use_dkms(scratch, NEWEST)
    publish(host, transitional())
    assert nothing_waits(host)


def test_a_pinned_branch_does_not_jump(dkms):
    publish(dkms, driver(NEWEST), transitional(), driver(NEXT))
    assert upgrade(dkms, version="570.*") == library_version(dkms) == NEWEST
    assert nothing_waits(dkms, version="570.*") and "nvidia-driver-580" not in dkms.debs()


@pytest.mark.slow
def test_a_pinned_version_is_reached_in_another_branch_and_back(dkms):
    publish(dkms, driver(OLD), driver(NEXT))
    assert nothing_waits(dkms)

    for version in (NEXT, OLD):
        assert upgrade(dkms, version=version) == library_version(dkms) == version
        assert dkms.run("apt-mark showmanual | grep nvidia") == f"nvidia-driver-{ubuntu.branch_of(version)}"


@pytest.mark.slow
def test_the_newest_version_that_is_allowed_is_taken(dkms):
    publish(dkms, driver(NEW), driver(NEWEST))
    assert survey(dkms)["version"] == NEWEST
    assert survey(dkms, rejected=[NEWEST])["version"] == NEW
    assert f"On offer: {NEWEST}, {NEW}" in survey(dkms, version="575.*")["objection"]

    young = survey(dkms, min_age=DAY)
    assert young["too_young"] and 0 < young["ripe_at"] - young["surveyed"] < DAY

    assert upgrade(dkms, version=NEW) == library_version(dkms) == NEW


def as_it_is(repository):
    return repository


def in_updates(repository):
    return repository._replace(suite="noble-updates", label="Updates, recommended")


def in_a_suite_named_for_the_release(repository):
    return repository._replace(suite=f"{run('lsb_release', '-sr').stdout.strip()}-updates")


def from_a_vendor(repository):
    debs = [deb._replace(maintainer="Vendor <drivers@vendor.example>") for deb in repository.packages]
    return repository._replace(packages=debs, origin="Vendor")


def phased(repository):
    return pocket([deb._replace(fields=f"{deb.fields}\nPhased-Update-Percentage: 10") for deb in repository.packages])


PIN = "printf 'Package: *nvidia*\\nPin: version {}*\\nPin-Priority: {}\\n' >/etc/apt/preferences.d/lab"
# How the newest driver is offered, a setting, a script, and the version that is taken.
RULES = {
    "another origin": (from_a_vendor, "", "", NEW),
    "another origin that is allowed": (from_a_vendor, 'Allowed-Origins:: "Vendor:*";', "", NEW),
    "another pocket": (in_updates, "", "", NEW),
    "that pocket by pattern": (in_updates, r'Origins-Pattern:: "o=Ubuntu,l=Updates\, recommended";', "", NEWEST),
    "that pocket by a pair": (in_updates, 'Allowed-Origins:: "Ubu*:*-updates";', "", NEWEST),
    "a pattern of which one term fails": (in_updates, 'Origins-Pattern:: "o=Ubu*,n=${distro_codename}";', "", NEW),
    "a pattern with distro_release":
        (in_a_suite_named_for_the_release, 'Origins-Pattern:: "a=${distro_release}-updates";', "", NEWEST),
    "an update that is being phased": (phased, "", "", NEW),
    "a pin for a version": (as_it_is, "", PIN.format(NEW, 600), NEW),
    "a pin against a version": (as_it_is, "", PIN.format(NEWEST, -1), NEW),
    "a pin for the installed version": (as_it_is, "", PIN.format(OLD, 1001), None),
    "a hold": (as_it_is, "", "apt-mark hold '.*nvidia.*'", None),
    "the administrator's blacklist": (as_it_is, 'Package-Blacklist:: ".*nvidia";', "", None),
    "a whitelist without the driver": (as_it_is, 'Package-Whitelist:: "openssl";', "", None),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_it_takes_what_unattended_upgrades_would(dkms, rule):
    offer, setting, script, version = RULES[rule]
    publish(dkms, driver(NEW), offer(driver(NEWEST)))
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
    publish(dkms, driver(NEW))
    survey(dkms)
    publish(dkms, driver(NEW), driver(NEWEST))
    assert dkms.run("gate install") == "done" and library_version(dkms) == NEW


@pytest.mark.slow
def test_a_new_revision_waits_for_its_age_and_can_be_rejected_alone(precompiled):
    revision = f"{OLD}-{SECOND}"
    publish(precompiled, driver(OLD, SECOND))
    pending = survey(precompiled, min_age=DAY)
    assert (pending["version"], pending["revision"], pending["too_young"]) == (OLD, revision, True)
    assert not survey(precompiled)["too_young"]
    assert survey(precompiled, min_age=DAY, expedited=[OLD])["too_young"]
    assert not survey(precompiled, min_age=DAY, expedited=[revision])["too_young"]

    # A new kernel does not wait with it.
    publish(precompiled, driver(OLD, SECOND), kernel(1))
    upgrade(precompiled, rejected=[revision])
    assert kernels(precompiled) == RELEASES[:2]
    assert precompiled.debs()["libnvidia-compute-570"] == f"{OLD}-{ubuntu.REVISION}"


@pytest.mark.slow
def test_only_an_expedited_version_needs_no_age(dkms):
    publish(dkms, driver(NEW), driver(NEWEST))
    pending = survey(dkms, min_age=DAY, expedited=[NEW])
    assert (pending["version"], pending["too_young"]) == (NEW, False)


@pytest.mark.slow
def test_each_revision_has_its_own_saved_set(precompiled):
    before = precompiled.debs()
    publish(precompiled, driver(OLD), kernel(0), driver(OLD, SECOND))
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


@pytest.mark.parametrize("victims", ["dpkg", "dpkg python3"])
def test_an_install_that_is_killed_has_begun_and_has_not_failed(precompiled, victims):
    before = precompiled.debs()
    publish(precompiled, driver(OLD), kernel(0), driver(OLD, SECOND))
    assert not survey(precompiled, rollback="auto")["objection"]

    # The host has a PID namespace of its own.
    in_the_install(precompiled, f"kill -KILL $(pidof {victims})")
    answer = precompiled.run("gate install")
    assert answer.split()[0] == "unknown" and "did not begin" not in answer
    assert precompiled.run("ls /var/lib/dpkg/updates/0000")

    assert precompiled.run(f"way-back restore {OLD}-{ubuntu.REVISION}") == "done"
    assert precompiled.debs() == before and precompiled.run("dpkg --audit") == ""


@pytest.mark.parametrize("command, cause", [
    ("false", "Problem executing scripts DPkg::Pre-Invoke"),
    ("kill -KILL $(pidof python3)", "main.py install apt"),
])
def test_an_install_that_ends_before_dpkg_has_not_begun(dkms, command, cause):
    publish(dkms, driver(NEW))
    survey(dkms)
    configure(dkms, f'DPkg::Pre-Invoke {{ "{command}"; }};')
    assert (answer := dkms.run("gate install")).startswith("refused\nThe install did not begin") and cause in answer
    assert library_version(dkms) == OLD


def test_an_install_waits_for_each_of_dpkgs_locks(dkms):
    publish(dkms, driver(NEW))
    survey(dkms)
    for lock in ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock"):
        answer = dkms.run_with_lock(lock, "gate install")
        assert answer == f"deferred\nThe install did not begin: a package manager holds {lock}"
    assert library_version(dkms) == OLD


def test_gpudirect_storage_does_not_cost_the_kernel_its_protection(precompiled):
    install(precompiled, "nvidia-fs-dkms", pocket([Deb("nvidia-fs-dkms", "2.22.3")]), kernel(1))
    survey(precompiled)
    precompiled.run("unattended-upgrade")
    assert kernels(precompiled) == RELEASES[:1]

    precompiled.run("gate lift; unattended-upgrade")
    assert kernels(precompiled) == RELEASES[:2]


def test_old_kernels_go_but_not_the_running_one(precompiled):
    for number in (1, 2, 3):
        publish(precompiled, driver(OLD), kernel(number))
        assert upgrade(precompiled) == OLD
    assert kernels(precompiled) == RELEASES

    survey(precompiled)
    precompiled.run("unattended-upgrade")

    # apt keeps the two newest by itself.
    assert kernels(precompiled) == [RELEASES[0], *RELEASES[2:]]
    assert f"linux-modules-nvidia-570-{RELEASES[1]}" not in precompiled.debs()


@pytest.mark.slow
def test_lifting_the_gate_leaves_no_trace(precompiled):
    before = precompiled.run("apt-config dump")
    survey(precompiled)
    assert precompiled.run("apt-config dump") != before
    assert precompiled.run("gate lift; apt-config dump") == before
