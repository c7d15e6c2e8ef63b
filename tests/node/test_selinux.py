"""The labels of what we create, under Debian's policy in permissive mode."""
import pytest

from lab import driver
from lab.bridge import KEPT, LINKER_FILE, start_job
from lab.driver import install, LIBRARY_FOLDER, NEW, OLD, UVM_MAJORS
from lab.guest import Guest
from lab.image import Image
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

FILE_CONTEXTS = "/etc/selinux/default/contexts/files/file_contexts"
# Each differs from what the file would inherit, and from what the policy's transitions would give it.
LOCAL_RULES = {
    LINKER_FILE: "net_conf_t",
    "/run/cdi": "etc_t",
    "/run/cdi/nvidia.yaml": "usr_t",
    "/run/gpu-lockstep/bridge": "lib_t",
    "/run/gpu-lockstep/modules": "var_t",
    f"/dev/char/{UVM_MAJORS[NEW]}:0": "usr_t",
}


@pytest.fixture(scope="module")
def start():
    image = Image(packages=["selinux-policy-default", "policycoreutils"])
    with Guest(image, driver.payload(image)) as guest:
        driver.plug_in_gpu(guest)
        install(guest, OLD)
        guest.write(f"{FILE_CONTEXTS}.local",
                    "".join(f"{path} system_u:object_r:{name}:s0\n" for path, name in LOCAL_RULES.items()))
        # A boot without SELinux asks for all files to be labelled at the next, which takes longer.
        guest.run("rm -f /.autorelabel; mkdir /etc/cdi /var/metrics;"
                  f"setfiles -e /usr/src -e /usr/share -e /usr/include {FILE_CONTEXTS} /; sync", timeout=900)

        guest.power_off()
        guest.cmdline += " security=selinux enforcing=0 audit=0"
        guest.boot()
        assert guest.out("cat /sys/fs/selinux/enforce") == "0"

        driver.finish_deb_host(guest)
        guest.run("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
        guest.run(f"until [ -e {KEPT}/{OLD}/kept.json ]; do sleep 1; done")
        yield Snapshot(guest)


@pytest.fixture(scope="module")
def bridged(start):
    with start.restored() as guest:
        start_job(guest)
        install(guest, NEW)
        guest.await_state("waiting", "job.service")
        guest.run("lockstepctl bridge")
        return Snapshot(guest)


@pytest.fixture(scope="module")
def reloaded(bridged):
    with bridged.restored() as guest:
        guest.run("systemctl stop job")
        guest.await_driver(NEW)
        return Snapshot(guest)


def type_of(guest, path):
    return guest.out(f"stat -c %C {path}").split(":")[2]


def assert_as_the_policy_says(guest, paths):
    assert guest.out(f"restorecon -nvR {paths}") == ""


def test_kept_files_cannot_change_the_labels_of_the_installed_ones(guest):
    module = guest.out("modinfo -n nvidia-uvm")

    assert guest.succeeds(f"test {KEPT}/{OLD}/lib/libnvidia-ml.so.{OLD} -ef /{LIBRARY_FOLDER}/libnvidia-ml.so.{OLD}")
    assert type_of(guest, f"{KEPT}/{OLD}/modules/nvidia-uvm.ko") == type_of(guest, module) == "modules_object_t"

    guest.run(f"restorecon -R {KEPT}")
    assert_as_the_policy_says(guest, f"{module} /usr/bin/nvidia-smi /{LIBRARY_FOLDER}/libcuda.so.{OLD}")


def test_a_worker_in_the_sandbox_labels_its_folder(guest):
    guest.run("systemctl stop gpu-lockstep; rm -rf /run/gpu-lockstep/modules; systemctl start gpu-lockstep")
    guest.await_driver(OLD)
    assert type_of(guest, "/run/gpu-lockstep/modules") == "var_t"
    assert "SELinux" not in guest.log()


@pytest.mark.starts_from("bridged")
def test_the_bridge(guest):
    assert_as_the_policy_says(guest, f"{LINKER_FILE} /etc/ld.so.cache /run/cdi /var/lib/gpu-lockstep")
    assert type_of(guest, "/run/cdi/nvidia.yaml") == "usr_t"
    assert type_of(guest, "/run/gpu-lockstep/bridge") == "lib_t"


@pytest.mark.starts_from("reloaded")
def test_device_nodes_after_a_reload(guest):
    for node in ("/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"):
        assert int(guest.out(f"stat -c %t {node}"), 16) == UVM_MAJORS[NEW]
        assert type_of(guest, node) == "xserver_misc_device_t"
    assert type_of(guest, f"/dev/char/{UVM_MAJORS[NEW]}:0") == "usr_t"
    assert_as_the_policy_says(guest, "/dev/nvidia* /etc/cdi /etc/ld.so.cache")


@pytest.mark.starts_from("reloaded")
def test_a_type_that_the_administrator_chose_stays(guest):
    """On Fedora that would be container_file_t, which Debian's policy lacks."""
    guest.run("chcon -t public_content_t /dev/nvidia-uvm")
    install(guest, OLD)
    guest.await_driver(OLD)

    assert int(guest.out("stat -c %t /dev/nvidia-uvm"), 16) == UVM_MAJORS[OLD]
    assert type_of(guest, "/dev/nvidia-uvm") == "public_content_t"
    assert "SELinux" not in guest.log()


@pytest.mark.starts_from("reloaded")
def test_the_daemon_never_loads_the_file_contexts_and_its_metrics_follow_their_folder(guest):
    guest.run("chcon -t public_content_t /var/metrics")
    guest.configure("[Metrics]\nTextfileDirectory=/var/metrics")
    guest.run("until [ -e /var/metrics/gpu-lockstep.prom ]; do sleep 1; done")
    assert type_of(guest, "/var/metrics/gpu-lockstep.prom") == "public_content_t"

    pid = guest.main_pid("gpu-lockstep")
    maps = guest.out(f"cat /proc/{pid}/maps")
    print(guest.out(f"grep Rss /proc/{pid}/smaps_rollup; ps -o label -p {pid}"))
    assert "libselinux" in maps and "file_contexts" not in maps
    assert "SELinux" not in guest.journal()
