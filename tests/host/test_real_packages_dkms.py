"""The test build, the install and the rollback with the real DKMS, on a host with three kernels."""
import json

import pytest

from lab.dkms_host import (add_debs, add_rpms, add_tools, BUILDS, DkmsHost, DRIVER_SOURCES, FALLBACK, KERNELS, NEXT,
                           OPEN, PROPRIETARY, RUNNING)
from lab.host import module_file, signed
from lab.packages import Rpm
from lab.rules import Apt, Dnf, upgrade_by_the_rules
from lab.scratch_host import deb, library, rpm, ScratchHost  # noqa: F401 (conftest.py looks for that name)

pytestmark = pytest.mark.slow

OLD, NEW, *LATER = VERSIONS = ["570.124.06", "570.133.20", "570.148.08", "570.158.01"]
BUILDING = "Starting a test build"
RESTORE = f"way-back restore {OLD}"
SIGNER = "NVIDIA kmod signing key"
HOUR = 3600 * 10**6

both_kinds = pytest.mark.parametrize("kind", ["rpm", "deb"])


def add_unlinked(lab, kind, name, version, license=PROPRIETARY, without=()):
    """The module comes as objects and a signature, where NVIDIA's precompiled rpm or Ubuntu's packages have them."""
    module = module_file(version, "nvidia", f"license={license}")
    target = f"/lib/modules/{RUNNING}/extra/nvidia.ko"
    folder, signature = {"rpm": (f"usr/lib64/nvidia/x86_64-linux/{version}/5.14.1-1.el9", "nvidia.sig"),
                         "deb": (f"usr/lib/modules/{RUNNING}/kernel/nvidia-570/bits", "nvidia.ko.sig")}[kind]
    parts = {"nvidia/nv-interface.o": module, "nvidia.mod.o": b"", signature: signed(module, SIGNER)[len(module):]}
    files = {f"{folder}/{part}": content for part, content in parts.items() if part not in without}

    link = (f"mkdir -p $(dirname {target}); cat /{folder}/nvidia/nv-interface.o /{folder}/{signature} >{target};"
            f"depmod {RUNNING}")
    repository = lab / f"{kind}-{name}"
    if kind == "rpm":
        Rpm(f"kmod-nvidia-{version}-5.14.1-1", f"{version}-1", fields=f"Provides: nvidia-kmod = {version}", files=files,
            scripts=f"%post\n{link}", ghosts=[target[1:]]).build(repository)
        rpm(repository, "nvidia-driver-cuda-libs", version, library(version), f"Requires: nvidia-kmod = {version}")
    else:
        image, modules = "linux-image-5.14.1-1", "linux-modules-nvidia-570-5.14.1-1"
        deb(repository, image, "1")
        deb(repository, "nvidia-kernel-common", version)
        deb(repository, "libnvidia-ml1", version, library(version), f"Depends: {modules} (= {version})")
        deb(repository, modules, version, files, f"Depends: {image}, nvidia-kernel-common (= {version})", link)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    add_tools(lab)
    for version in VERSIONS:
        add_debs(lab / f"deb-{version}", version)
        add_rpms(lab / f"rpm-{version}", version)

    add_rpms(lab / "rpm-revised", OLD, release=2)
    add_debs(lab / "deb-open", NEW, OPEN)
    add_debs(lab / "deb-tesla-open", NEW, OPEN, "nvidia-tesla-570")
    add_debs(lab / "deb-unpatchable", NEW, settings="PATCH[0]=missing.patch\n")

    for kind in ("rpm", "deb"):
        add_unlinked(lab, kind, "unlinked-old", OLD)
        add_unlinked(lab, kind, "unlinked", NEW)
        add_unlinked(lab, kind, "unlinked-open", NEW, OPEN)
    add_unlinked(lab, "rpm", "unsigned", NEW, without=["nvidia.sig"])
    add_unlinked(lab, "rpm", "opaque", NEW, without=["nvidia/nv-interface.o"])
    return lab


@pytest.fixture
def kind():
    return "deb"


@pytest.fixture
def scratch(tmp_path, lab, kind):
    host = DkmsHost(tmp_path, lab, kind)
    yield host
    print(host.journal, host.run("tail -n 40 /var/lib/gpu-lockstep/*.log", check=False))
    host.close()


@pytest.fixture
def host(scratch):
    """Every kernel has the old driver's module, and the new driver is out."""
    scratch.install(OLD)
    scratch.publish(OLD, NEW)
    return scratch


def keep_only_the_running_kernel(host):
    host.run("".join(f"rm -r /boot/*-{release} /lib/modules/{release};" for release in (FALLBACK, NEXT)))


@pytest.fixture
def one_kernel(scratch):
    keep_only_the_running_kernel(scratch)
    scratch.install(OLD, [])
    scratch.publish(OLD, NEW)
    return scratch


def upgrade(host, rollback="no"):
    pending = host.survey(rollback)
    assert pending["changes"] and not pending["objection"] and not pending["no_way_back"], pending
    return host.change("gate install")


# Each kernel keeps a module.

@both_kinds
def test_every_kernel_gets_its_test_build(host):
    assert upgrade(host) == "done"
    assert host.modules() == [NEW] * 3
    assert host.reused(NEW) == KERNELS


@pytest.mark.parametrize("kind", ["rpm"])
def test_a_new_revision_of_the_rpm_leaves_the_modules(host):
    host.publish("revised")
    assert upgrade(host) == "done"
    assert host.modules() == [OLD] * 3


@pytest.mark.parametrize("kind", ["rpm"])
def test_of_the_kernels_without_a_module_only_the_next_boots_gets_one(scratch):
    scratch.install(OLD, [])
    scratch.publish(NEW)
    assert upgrade(scratch) == "done"
    assert scratch.modules() == ["none", NEW, NEW]


@both_kinds
def test_a_fallback_kernel_that_does_not_build_is_only_named(host):
    host.break_kernel(FALLBACK, NEW)
    assert upgrade(host, "auto") == "done"
    assert host.modules() == ["none", NEW, NEW]
    assert f"DKMS cannot build driver {NEW} for kernel {FALLBACK}" in host.journal
    assert "#error no such interface" in host.journal

    assert (host.change(RESTORE), host.modules()) == ("done", [OLD] * 3)


def test_a_fallback_kernel_without_headers_is_only_named(host):
    host.run(f"rm -r /lib/modules/{FALLBACK}/build")
    assert upgrade(host) == "done"
    assert f"Kernel {FALLBACK} has no module of driver {NEW}, because kernel-devel-{FALLBACK} is not" in host.journal


@pytest.mark.parametrize("kind", ["rpm"])
@pytest.mark.parametrize("release", [RUNNING, NEXT])
def test_an_install_fails_if_a_kernel_that_matters_gets_no_module(host, release):
    assert not host.survey()["objection"]
    host.break_kernel(release, NEW)

    answer = host.change("gate install")
    assert answer.startswith(f"failed\nThe install failed: DKMS cannot build driver {NEW} for kernel {release}")
    assert "#error no such interface" in answer


@both_kinds
def test_each_rollback_gives_every_kernel_its_module(host):
    assert upgrade(host, "auto") == "done"
    first, second = [(host.change(RESTORE), host.modules()) for _ in range(2)]
    assert second == first == ("done", [OLD] * 3)


@pytest.mark.parametrize("kind", ["rpm"])
def test_a_rollback_is_not_done_while_the_next_boots_kernel_lacks_its_module(host):
    assert upgrade(host, "auto") == "done"
    host.run(f"cp /lib/modules/{NEXT}/build/include/kernel.h /run")
    host.break_kernel(NEXT, OLD)

    answer = host.change(RESTORE)
    assert answer.startswith("failed") and f"for kernel {NEXT}" in answer and "#error no such interface" in answer
    assert host.modules() == [OLD, OLD, "none"]

    host.run(f"cp /run/kernel.h /lib/modules/{NEXT}/build/include")
    assert (host.change(RESTORE), host.modules()) == ("done", [OLD] * 3)


def test_a_fallback_kernel_does_not_keep_a_host_from_going_back(host):
    assert upgrade(host, "auto") == "done"
    host.break_kernel(FALLBACK, OLD)

    assert (host.change(RESTORE), host.modules()) == ("done", ["none", OLD, OLD])
    assert f"DKMS cannot build driver {OLD} for kernel {FALLBACK}" in host.journal


@both_kinds
def test_three_upgrades_in_a_row_keep_the_rules(scratch, kind):
    scratch.install(OLD)
    for version in [NEW, *LATER]:
        upgrade_by_the_rules(scratch, {"deb": Apt, "rpm": Dnf}[kind], DRIVER_SOURCES, lambda: scratch.publish(version))
        assert scratch.modules() == [version] * 3


# The test build.

def break_compiler(host, folder):
    host.run(f"mkdir -p {folder}; printf '#!/bin/sh\\necho error: the compiler in {folder}; exit 1' >{folder}/cc;"
             f"chmod +x {folder}/cc")


@both_kinds
def test_a_compiler_that_the_packages_do_not_find_is_never_used(host):
    break_compiler(host, "/usr/local/bin")
    assert not host.survey("auto")["objection"]

    # So the install has to compile.
    host.run(f"rm -r {BUILDS}")
    assert (host.change("gate install"), host.modules()) == ("done", [NEW] * 3)
    assert (host.change(RESTORE), host.modules()) == ("done", [OLD] * 3)


@pytest.mark.parametrize("kind, setting", [
    ("deb", "echo 'DPkg::Path \"/opt/cc:/usr/sbin:/usr/bin\";' >/etc/apt/apt.conf.d/60path"),
    ("rpm", "echo '%_install_script_path /opt/cc:/usr/sbin:/usr/bin' >>/etc/rpm/macros"),
], ids=["deb", "rpm"])
def test_the_compiler_that_the_packages_find_is_tested(one_kernel, setting):
    break_compiler(one_kernel, "/opt/cc")
    assert not one_kernel.survey()["objection"]

    one_kernel.run(setting)
    assert "error: the compiler in /opt/cc" in str(one_kernel.survey()["objection"])


SHORTAGES = {
    "room": "cat /dev/zero >debug-information;",
    "room, with none left for the log": "cat /dev/zero >>make.log;",
    "memory": "ulimit -d 3000;",
    "a compiler that is killed": "kill -KILL $$;",
    "a unit that is killed": "kill -KILL $(grep -lsa -e --dkmstre[e] /proc/*/cmdline | cut -d/ -f3);",
}


def let_time_pass(host, hours):
    path = f"{BUILDS}/{RUNNING}/result.json"
    result = json.loads(host.run(f"cat {path}"))
    result["retry_at"] -= hours * HOUR
    host.run(f"cat >{path} <<'END'\n{json.dumps(result)}\nEND")


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_build_that_ran_out_of_something_is_repeated_after_a_while(one_kernel, shortage):
    host = one_kernel
    host.run("mkdir -p /var/cache/gpu-lockstep; mount -t tmpfs -o size=40m cache /var/cache/gpu-lockstep;"
             f"echo '{SHORTAGES[shortage]}' >/run/before-cc")
    assert f"for kernel {RUNNING} has no result" in (blocker := host.survey()["objection"])
    assert host.survey()["objection"] == blocker and BUILDING not in host.journal

    # The second delay is longer.
    for builds in (True, False):
        let_time_pass(host, 3)
        assert "has no result" in host.survey()["objection"] and (BUILDING in host.journal) == builds

    host.run("rm /run/before-cc")
    let_time_pass(host, 3)
    assert not host.survey()["objection"]


def test_a_module_that_was_damaged_while_it_waited_is_compiled_again(host):
    assert not host.survey()["objection"]
    host.run(f"sed -i s/GCC:/BAD:/ {BUILDS}/{RUNNING}/module/nvidia.ko")

    assert host.change("gate install") == "done"
    assert host.run("grep -rl BAD: /lib/modules/", check=False) == ""
    assert (host.modules(), host.reused(NEW)) == ([NEW] * 3, [FALLBACK, NEXT])


def test_a_failure_of_dkms_itself_is_quoted(one_kernel):
    one_kernel.publish("unpatchable")
    assert '"Error! Patch missing.patch as specified in dkms.conf cannot be"' in one_kernel.survey()["objection"]


# The flavour and the key.

CHANGES_FLAVOUR = "would replace the proprietary kernel module by the open one"


@pytest.mark.parametrize("repository", ["open", "tesla-open"])
def test_a_built_module_of_the_other_flavour_is_refused(one_kernel, repository):
    one_kernel.publish(repository)
    assert CHANGES_FLAVOUR in str(one_kernel.survey()["objection"])


@pytest.fixture
def precompiled(scratch):
    keep_only_the_running_kernel(scratch)
    scratch.install("unlinked-old", [])
    return scratch


def enforce_signatures(host, key):
    host.run("mkdir -p /sys/module/module/parameters; echo Y >/sys/module/module/parameters/sig_enforce;"
             f"echo '1 I------ 1 perm 1f010000 0 0 asymmetri {key}: 1a2b: X509.rsa 1a2b []' >/run/keys;"
             "mountpoint -q /proc/keys || mount --bind /run/keys /proc/keys")


@both_kinds
def test_the_flavour_of_a_module_that_a_script_links_is_checked(precompiled):
    precompiled.publish("unlinked-open")
    assert CHANGES_FLAVOUR in str(precompiled.survey()["objection"])


@both_kinds
def test_the_key_of_a_module_that_a_script_links_is_checked(precompiled):
    precompiled.publish("unlinked")
    enforce_signatures(precompiled, "Another key")
    assert f'its signer "{SIGNER}" is not among the kernel\'s keys' in str(precompiled.survey()["objection"])

    enforce_signatures(precompiled, SIGNER)
    assert not precompiled.survey()["objection"] and "without checking" not in precompiled.journal


@pytest.mark.parametrize("kind", ["rpm"])
@pytest.mark.parametrize("repository, unchecked", [("unsigned", ["key"]), ("opaque", ["key", "flavour"])])
def test_a_check_that_cannot_be_made_is_in_the_journal(precompiled, repository, unchecked):
    precompiled.publish(repository)
    enforce_signatures(precompiled, SIGNER)

    assert not precompiled.survey()["objection"]
    assert [check for check in ("key", "flavour")
            if f"Going on without checking the new module's {check}" in precompiled.journal] == unchecked
