"""The diagnosis, the refused gate and the way back, with the real zypper on packages shaped like SUSE's."""
import json
import re
import shutil

import pytest

from lab import suse
from lab.common import write
from lab.host import compile_c, module_file, MULTIARCH
from lab.scratch_host import library, rpm, ScratchHost
from lab.survey import STATE, survey
from lab.suse import COMPUTE, FIRMWARE, KMP, kmp_version, ZYPPER

OLDEST, OLD, NEW, NEXT = "550.100", "570.124.06", "570.133.20", "595.45.04"
BUILT_FOR = {OLDEST: "6.4.0-150600.21", OLD: "6.4.0-150600.23.7", NEW: "6.4.0-150600.23.30", NEXT: "6.4.0-150600.23.50"}
LATER_KERNEL = "6.4.0-150600.23.14"
PROPRIETARY = "nvidia-driver-G06-kmp-default"
REFUSAL = "a lock would block your own commands too"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    shutil.copy(suse.zypper_program(), lab)
    write(lab / "zypp.conf", suse.SETTINGS)
    return lab


def libraries(version):
    cuda = compile_c("int cuda;", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")
    return {**library(version), f"{MULTIARCH}/libcuda.so.{version}": cuda}


def modules(version):
    return {f"{name}.ko": module_file(version, name.replace("-", "_")) for name in ("nvidia", "nvidia-uvm")}


def repository(lab, version):
    """Built when it is first needed, since most of the tests need only two."""
    series = "G07" if version == NEXT else "G06"
    if not (lab / version).exists():
        suse.add_libraries(lab / version, version, libraries(version), series)
        suse.add_module(lab / version, version, BUILT_FOR[version], modules(version), series)
    return version


class Suse(ScratchHost):
    def __init__(self, folder, lab):
        super().__init__(folder, lab)
        self.lab = lab
        self.run("cp /lab/zypper /usr/bin; cp /lab/zypp.conf /etc/zypp; mkdir -p /etc/zypp/repos.d /etc/gpu-lockstep;"
                 "printf '[Packages]\\nUpgrades=gate' >/etc/gpu-lockstep/gpu-lockstep.conf")
        self.url = self.serve_lab()

    def publish(self, *folders):
        text = suse.repository_file(*(f"{self.url}/{folder}" for folder in folders))
        self.run(f"echo '{text}' >/etc/zypp/repos.d/lab.repo; rm -rf /var/cache/zypp")

    def update_to(self, version):
        """The repository then has no other version."""
        self.publish(repository(self.lab, version))
        self.run(f"{ZYPPER} update")

    def load(self, version):
        self.run(f"mkdir -p /sys/module/nvidia; echo {version} >/sys/module/nvidia/version")

    def save(self):
        """Returns why there is no way back."""
        return survey(self, rollback="auto")["no_way_back"]

    def restore(self):
        return self.run(f"way-back restore {OLD}")

    def rpms(self):
        return sorted(self.run("rpm -qa --qf '%{NAME} %{VERSION}\\n'").splitlines())

    def ask(self, command):
        return json.loads(self.run(f"lockstepctl {command} --json", check=False))


@pytest.fixture
def bare(tmp_path, lab):
    host = Suse(tmp_path, lab)
    yield host
    print(host.run(f"cat {STATE}/rollback.log", check=False))
    host.close()


@pytest.fixture
def host(bare, lab):
    bare.publish(repository(lab, OLD))
    bare.run(f"rpm -i /lab/{OLD}/*/*.rpm")
    bare.load(OLD)
    return bare


def test_an_update_is_diagnosed_and_rolled_back(host):
    before = host.rpms()
    assert host.save() is None

    host.update_to(NEW)
    assert set(host.rpms()) > {f"{FIRMWARE} {OLD}", f"{FIRMWARE} {NEW}", f"{KMP} {kmp_version(OLD, BUILT_FOR[OLD])}"}
    report = host.ask("check")
    assert (report["verdict"], report["remedy"]) == ("mismatch", "reload"), report["findings"]
    assert f"upgrade of {FIRMWARE} on" in str(report) and "(/var/log/zypp/history)" in str(report)

    assert host.save() is None and host.restore() == "done"
    assert host.rpms() == before and host.run("rpm -Va --nomtime; cat /run/zypp.pid") == ""
    assert host.ask("check")["versions"]["on_disk"] == OLD


@pytest.mark.slow
def test_the_gate_is_refused_with_the_reason(host):
    pending = survey(host)
    assert (pending["manager"], pending["changes"], pending["objection"]) == ("zypper", [], None)
    assert host.run("find /etc/zypp/locks /etc/dnf/automatic.conf", check=False) == ""

    check = next(check for check in host.ask("doctor")["checks"] if check["name"] == "gate")
    assert check["status"] == "warning" and REFUSAL in check["message"]
    assert REFUSAL in host.run("lockstepctl plan 2>&1", check=False)


@pytest.mark.slow
def test_a_driver_that_the_repository_has_dropped_is_known_to_have_no_way_back(host, lab):
    host.publish(repository(lab, NEW))
    assert "cannot be downloaded" in host.save()
    assert "There would be no way back from the next one: " in str(host.ask("doctor"))

    host.run(f"mkdir -p /var/cache/zypp/packages/lab0; cp -r /lab/{OLD}/x86_64 /var/cache/zypp/packages/lab0")
    assert host.save() is None


@pytest.mark.slow
def test_a_host_with_dnf_and_no_repository_of_zyppers_is_gated(host):
    host.run("rm /etc/zypp/repos.d/*")
    assert survey(host)["manager"] == "dnf" and COMPUTE[:-2] in host.run("cat /etc/dnf/automatic.conf")


# The script of a package asks while zypper is at work. zypper runs %posttrans itself, so rpm's lock is free.
QUESTIONS = f"""%posttrans
/usr/local/bin/lockstepctl check --json >/run/check
/usr/local/bin/way-back restore {OLD} >/run/back"""


@pytest.mark.slow
def test_nothing_is_judged_or_restored_while_zypper_runs(host, lab):
    rpm(lab / "questions", "questions", "1", scripts=QUESTIONS)
    host.save()
    before = host.ask("check")["verdict"]
    host.publish("questions")
    host.run(f"{ZYPPER} install questions")

    report = json.loads(host.run("cat /run/check"))
    assert report["verdict"] == "unknown" != before and "holds /run/zypp.pid" in str(report)
    assert re.fullmatch(r"deferred .* holds /run/zypp.pid", host.run("cat /run/back"))
    assert host.ask("check")["verdict"] == before

    # What a zypper that was killed leaves, once another process has its PID.
    host.run("echo 1 >/run/zypp.pid")
    assert host.ask("check")["verdict"] == before and host.restore() == "done"


@pytest.mark.slow
def test_saving_leaves_zypper_free_and_a_rollback_keeps_it_out(host):
    # Any PID in the file makes zypper fail, so this fails a download that asks for the lock.
    host.run("echo 1 >/run/zypp.pid")
    assert host.save() is None
    assert host.run("cat /run/zypp.pid; ls /var/cache/zypp", check=False) == "1"

    host.run(f"printf '#!/bin/sh\\n{ZYPPER} refresh; echo $? >/run/status' >/usr/sbin/ldconfig")
    assert host.restore() == "done"
    assert host.run("cat /run/status") == "7"
    host.run(f"{ZYPPER} refresh")


@pytest.mark.slow
def test_older_modules_stay_and_each_kernels_module_comes_back(bare, lab):
    suse.add_module(lab / "rebuilt", OLD, LATER_KERNEL, modules(OLD))
    bare.run(f"rpm -i /lab/{repository(lab, OLDEST)}/*/*.rpm")
    bare.update_to(OLD)
    assert bare.save() is None

    bare.publish(OLD, "rebuilt")
    bare.run(f"{ZYPPER} update")
    before = bare.rpms()
    assert bare.save() is None and sum(KMP in line for line in before) == 3
    assert OLDEST not in bare.run(f"ls {STATE}/saved/{OLD}")

    # As purge-kernels does at the next boot.
    bare.update_to(NEW)
    bare.run(f"rpm -e $(rpm -q {KMP} {FIRMWARE} | grep -F {OLD})")
    assert bare.restore() == "done" and bare.rpms() == before


@pytest.mark.slow
def test_the_module_of_a_kernel_that_is_gone_stays_out(host, lab):
    """On Tumbleweed, a module needs the very kernel that it was built for."""
    kernel = "6.3.9-1"
    rpm(lab / "tumbleweed", "kernel-default", "6.3.9", fields=f"Provides: kernel-uname-r = {kernel}")
    suse.add_module(lab / "tumbleweed", OLD, kernel, modules(OLD),
                    fields=f"Requires: kernel-uname-r = {kernel}")
    before = host.rpms()
    host.publish(OLD, "tumbleweed")
    host.run("rpm -i --force /lab/tumbleweed/*/*.rpm")
    assert host.save() is None

    host.update_to(NEW)
    host.run(f"rpm -e kernel-default {KMP}-{kmp_version(OLD, kernel)}")
    assert host.restore() == "done" and host.rpms() == before


@pytest.mark.slow
def test_a_move_to_the_next_series_is_undone(host, lab):
    before = host.rpms()
    host.save()
    host.publish(repository(lab, NEXT))
    host.run(f"{ZYPPER} install -- nvidia-compute-utils-G07 '-*G06*'")

    assert host.restore() == "done" and host.rpms() == before


@pytest.mark.slow
def test_nvidias_own_module_package_is_replaced(host, lab):
    """It is not multiversion, and builds the module in its script."""
    for version in (OLD, NEW):
        source = f"usr/src/kernel-modules/nvidia-{version}-default/nvidia.ko"
        target = "/lib/modules/$(uname -r)/updates"
        rpm(lab / f"proprietary-{version}", PROPRIETARY, kmp_version(version, BUILT_FOR[version]),
            {source: module_file(version)}, f"Provides: nvidia-open-driver-G06-signed-kmp = {version}",
            f"%post\nmkdir -p {target}; cp /{source} {target}; depmod 2>/dev/null\n"
            f"%postun\n[ $1 != 0 ] || rm {target}/nvidia.ko")
    host.run(f"rpm -i /lab/proprietary-{OLD}/*/*.rpm; rpm -e {KMP}")
    host.publish(OLD, f"proprietary-{OLD}")
    before = host.rpms()
    assert host.save() is None

    host.publish(f"proprietary-{NEW}")
    host.run(f"rpm -U /lab/proprietary-{NEW}/*/*.rpm /lab/{repository(lab, NEW)}/*/nvidia-compute*.rpm")
    assert host.ask("check")["versions"]["on_disk"] == NEW
    assert host.restore() == "done" and host.rpms() == before


@pytest.mark.slow
def test_the_advice_after_an_update_that_was_cut_off_works(host, lab):
    host.publish(repository(lab, NEW))
    host.run(f"rpm -i --force /lab/{NEW}/*/*.rpm; rpm -e nvidia-compute-utils-G06-{OLD}")

    finding = next(each for each in host.ask("check")["findings"] if each["code"] == "packages-unfinished")
    host.run(finding["advice"].split("`")[1].replace("zypper", ZYPPER))
    assert host.ask("check")["remedy"] == "reload"


LOCKS = {
    "a name": (f"{ZYPPER} addlock {COMPUTE}", True),
    "a glob": (f"{ZYPPER} addlock 'nvidia-comp*'", True),
    "the older versions": (f"{ZYPPER} addlock '{COMPUTE}<{NEW}'", True),
    "the newer versions": (f"{ZYPPER} addlock '{COMPUTE}>{NEW}'", False),
    "another package": (f"{ZYPPER} addlock nvidia-compute", False),
    "a patch": (f"{ZYPPER} addlock --type patch 'nvidia*'", False),
    "a part of a name": ("echo 'solvable_name: COMPUTE-g06' >/etc/zypp/locks", True),
    "a summary": ("printf 'query_string: stand-in\\nsolvable_summary:\\n' >/etc/zypp/locks", True),
    "a regular expression": ("printf 'solvable_name: G06$\\nmatch_type: regex\\n' >/etc/zypp/locks", True),
}


@pytest.mark.slow
@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_binds_the_rollback_if_it_binds_zypper(host, lock):
    script, binds = LOCKS[lock]
    host.save()
    host.update_to(NEW)
    host.publish(OLD)
    host.run(script)

    downgrade = f"{ZYPPER} install --dry-run --oldpackage {COMPUTE}={OLD} nvidia-compute-utils-G06={OLD}"
    assert host.run(f"{downgrade} >/dev/null && echo free || echo bound") == ("bound" if binds else "free")

    answer = host.restore()
    assert (answer.startswith("refused") and f"is held at {NEW}" in answer) if binds else answer == "done"


@pytest.mark.slow
def test_a_read_only_system_has_no_way_back(host):
    host.save()
    host.update_to(NEW)
    host.run("mount --rbind /usr /usr; mount -o remount,bind,ro /usr")
    assert host.restore() == f"refused Cannot go back to driver {OLD}: /usr is read-only"
