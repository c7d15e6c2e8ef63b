"""The gate and the way back on Debian's real NVIDIA packages, with unattended-upgrades' default settings."""
import pytest

from lab.real_archive import Archive, BACKPORTS, OPEN_SOURCE, SOURCE, TESLA, TESLA_SOURCE, upstream
from lab.real_host import RealHost
from lab.rules import Apt, assert_same, built_from, library_version, state_of, upgrade_by_the_rules
from lab.survey import nothing_waits, STATE, survey, upgrade

pytestmark = pytest.mark.slow

SOURCES = [SOURCE, OPEN_SOURCE]
LIBRARIES = "libcuda1 libcuda1:i386 libnvidia-ml1:i386 nvidia-smi nvidia-cuda-mps nvidia-detect"
# The package, the module's file and its licence.
FLAVOURS = {
    "proprietary": ("nvidia-kernel-dkms", "nvidia-current.ko", "NVIDIA"),
    "open": ("nvidia-open-kernel-dkms", "nvidia-current-open.ko", "Dual MIT/GPL"),
}


@pytest.fixture(scope="module")
def archive():
    return Archive()


@pytest.fixture
def real(tmp_path, archive):
    host = RealHost(tmp_path, archive)
    yield host
    print(host.run(f"tail -n 40 {STATE}/*.log", check=False))
    host.close()


def both_flavours(version):
    return [f"driver-{version}", f"open-{version}"]


def install_driver(host, version, flavour="proprietary"):
    host.publish(stable=both_flavours(version))
    host.install(f"{FLAVOURS[flavour][0]} {LIBRARIES}")


def assert_driver(host, kernels, version, flavour="proprietary"):
    """The libraries of both architectures, and the one module of each kernel."""
    package, file, licence = FLAVOURS[flavour]
    debs = host.debs()

    assert {debs[name] for name in (package, *LIBRARIES.split())} == {version}
    assert {package.version for package in built_from(Apt.installed(host), SOURCES)} == {version}
    for kernel in kernels:
        module = host.run(f"find /lib/modules/{kernel}/ -name nvidia-current.ko -o -name nvidia-current-open.ko")
        assert module == f"/lib/modules/{kernel}/updates/dkms/{file}"
        assert host.run(f"modinfo -F version {module}") == upstream(version)
        assert host.run(f"modinfo -F license {module}") == licence


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_three_upgrades_in_a_row_keep_the_rules(real, archive, flavour):
    first, second, third, revision = archive.versions
    install_driver(real, first, flavour)
    assert_driver(real, archive.kernels, first, flavour)

    # A point release takes the place of the installed driver. Two security updates follow.
    for version, security in ((second, []), (third, both_flavours(third)), (revision, both_flavours(revision))):
        upgrade_by_the_rules(real, Apt, SOURCES, lambda: real.publish(both_flavours(second), security))
        assert_driver(real, archive.kernels, version, flavour)
        assert library_version(real) == upstream(version)

        logs = real.run("cat /var/lib/dkms/nvidia*/*.*/*/*/log/make.log")
        assert logs.count("Reused the test build") == len(archive.kernels)


def test_a_new_kernel_comes_by_itself_and_a_rollback_keeps_the_module_of_every_kernel(real, archive):
    """Debian's packages remove the module from all kernels, and build it for the running one and the newest."""
    old, new = archive.versions[1:3]
    install_driver(real, old)
    real.run("""echo 'Unattended-Upgrade::Remove-Unused-Kernel-Packages "false";' >>/etc/apt/apt.conf.d/60lab""")

    upgrade_by_the_rules(real, Apt, SOURCES, lambda: real.publish([f"driver-{old}"], ["kernel", f"driver-{new}"]))
    running, _, newest = real.run("ls -v /lib/modules").split()
    assert_driver(real, [running, newest], new)


def test_every_package_of_the_drivers_source_keeps_the_rules(real, archive):
    old, new = archive.real_versions[-2:]
    real.publish([f"driver-{old}"])
    real.install(f"'?source-package(^{SOURCE}$) ?architecture(amd64)'")
    assert {"nvidia-driver", "xserver-xorg-video-nvidia", "libnvoptix1"} <= real.debs().keys()

    upgrade_by_the_rules(real, Apt, SOURCES, lambda: real.publish([f"driver-{old}"], [f"driver-{new}"]))


def test_a_security_update_with_no_open_module_does_not_change_the_flavour(real, archive):
    old, new = archive.versions[1:3]
    install_driver(real, old, "open")
    survey(real, rollback="auto")
    before = state_of(real, Apt)

    real.publish(both_flavours(old), [f"driver-{new}"])
    pending = survey(real, rollback="auto")
    assert "nvidia-open-kernel-dkms" in (pending["objection"] or ""), pending
    assert pending["version"] == upstream(new)
    assert_same("The survey has changed the host.", state_of(real, Apt), before)

    real.run("unattended-upgrade")
    assert_driver(real, archive.kernels, old, "open")

    upgrade_by_the_rules(real, Apt, SOURCES, lambda: real.publish(both_flavours(old), both_flavours(new)))
    assert_driver(real, archive.kernels, new, "open")


def test_a_driver_from_backports_is_followed_although_the_default_origins_lack_them(real, archive):
    in_stable, old, new, revision = archive.versions
    real.publish([f"driver-{in_stable}"], backports=[f"driver-{old}"])
    real.install(f"-t {BACKPORTS} nvidia-kernel-dkms {LIBRARIES}")
    assert_driver(real, archive.kernels, old)

    upgrade_by_the_rules(real, Apt, SOURCES, lambda: real.publish([f"driver-{in_stable}"], backports=[f"driver-{new}"]))
    assert_driver(real, archive.kernels, new)

    # Only the driver is followed there, and not a kernel that comes with it.
    kernel = real.debs()["linux-image-cloud-amd64"]
    real.publish([f"driver-{in_stable}"], backports=[f"driver-{revision}", "kernel"])
    upgrade(real)
    assert_driver(real, archive.kernels, revision)
    assert real.debs()["linux-image-cloud-amd64"] == kernel


def test_a_driver_from_backports_takes_the_security_update_that_overtakes_it(real, archive):
    old, new = archive.versions[1:3]
    real.publish(backports=[f"driver-{old}"])
    real.install(f"nvidia-kernel-dkms {LIBRARIES}")

    real.publish(security=[f"driver-{new}"], backports=[f"driver-{old}"])
    assert upgrade(real) == upstream(new)
    assert_driver(real, archive.kernels, new)


def test_a_driver_from_stable_does_not_move_to_backports(real, archive):
    old, new = archive.versions[1:3]
    install_driver(real, old)
    real.publish([f"driver-{old}"], backports=[f"driver-{new}"])
    assert nothing_waits(real), survey(real)


def test_the_tesla_packages_keep_the_rules(real, archive):
    old, new = archive.tesla_versions
    real.publish([f"tesla-{old}"])
    real.install(" ".join(TESLA))

    upgrade_by_the_rules(real, Apt, [TESLA_SOURCE], lambda: real.publish([f"tesla-{old}"], [f"tesla-{new}"]))
    modules = "/lib/modules/*/updates/dkms/nvidia-tesla-535.ko"
    assert real.run(f"modinfo -F version {modules}").split() == [upstream(new)] * len(archive.kernels)


# What makes the build fail, and the error.
BUILD_FAILURES = {
    "the compiler": ("echo {version} >/etc/lab-unbuildable",
                     "error: implicit declaration of function 'function_that_the_kernel_dropped'"),
    "a real-time kernel": ("echo CONFIG_PREEMPT_RT=y >>/lib/modules/$(uname -r)/build/.config", "BUILD_EXCLUSIVE"),
}


@pytest.mark.parametrize("failure", BUILD_FAILURES)
def test_a_test_build_that_fails_is_quoted_and_changes_nothing(real, archive, failure):
    script, error = BUILD_FAILURES[failure]
    old, new = archive.versions[1:3]
    install_driver(real, old)
    real.run(script.format(version=upstream(new)))
    before = state_of(real, Apt)

    real.publish([f"driver-{old}"], [f"driver-{new}"])
    objection = survey(real)["objection"]
    assert f"Driver {upstream(new)} does not build for kernel {archive.kernels[0]}" in objection
    assert error in objection and "/dev/null" not in objection
    assert_same("The survey has changed the host.", state_of(real, Apt), before)


def test_a_build_that_fails_only_in_the_install_is_rolled_back(real, archive):
    old, new = archive.versions[1:3]
    install_driver(real, old)
    real.publish([f"driver-{old}"], [f"driver-{new}"])
    before = state_of(real, Apt)
    assert survey(real, rollback="auto")["objection"] is None

    # With another make, the test build is not reused.
    real.run(f"echo {upstream(new)} >/etc/lab-unbuildable; touch /usr/bin/make")
    assert real.run("gate install").startswith("failed")
    assert real.debs()["nvidia-kernel-dkms"] == "half-configured"

    assert real.run(f"way-back restore {upstream(old)}") == "done"
    assert_same("The rollback has not restored the host.", state_of(real, Apt), before)
    assert real.run("dpkg --audit") == ""
