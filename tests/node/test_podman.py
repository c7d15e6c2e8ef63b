"""Podman with no API socket: rootful and rootless, alone, under generated units and under Quadlet."""
import json

import pytest

from lab import podman
from lab.driver import install, NEW, OLD
from lab.podman import await_jobs, GPU, IMAGE, ON_THE_GPU, quadlet_folder, run_as, systemctl, UID, unit_folder, USER
from lab.snapshot import Snapshot

pytestmark = pytest.mark.slow

OWN_STORE = "podman --root /srv/store --runroot /run/store --storage-driver vfs"
USERS_UNIT = f"user@{UID}.service/"
QUADLET = f"[Container]\nImage={IMAGE}\nExec=/usr/bin/gpu-job\nPodmanArgs={GPU}\n"


@pytest.fixture(scope="module")
def start(deb_host):
    with deb_host.restored() as guest:
        podman.set_up(guest)
        return Snapshot(guest)


def show(guest, command):
    print(f"# lockstepctl {command}\n{(done := guest.on_terminal(f'NO_COLOR=1 lockstepctl {command}')).stdout}")
    return done


def units_of(jobs):
    return {name: user["container_unit"] for name, user in jobs.items()}


def assert_all_are_back(guest, before):
    """A job ends at once on a driver that does not match, so one that runs has the new driver."""
    after = await_jobs(guest, len(before))
    assert units_of(after) == units_of(before)
    assert {name: after[name]["container_owner"] for name in after} == {
        name: before[name]["container_owner"] for name in before}
    assert not {user["pid"] for user in after.values()} & {user["pid"] for user in before.values()}
    return after


def advice_by_name(guest, jobs, options):
    blockers = {blocker["object"]: blocker["advice"] for blocker in guest.ctl(f"plan {options}")["blockers"]}
    return {name: blockers.get(f"container {user['container'][:12]}") for name, user in jobs.items()}


def generate_unit(guest, owner, name, options=""):
    run_as(guest, owner, f"cd {unit_folder(owner)}; podman generate systemd --name --files {options} {name}")
    systemctl(guest, owner, "daemon-reload")


def test_containers_that_no_unit_runs_are_stopped_and_started_as_their_owners(guest):
    guest.run("systemd-run --unit=bystander sleep infinity")
    bystander = guest.main_pid("bystander")
    run_as(guest, "root", f"podman run -d --name llm-root {ON_THE_GPU}; {OWN_STORE} import -q /srv/job.tar {IMAGE};"
                          f"{OWN_STORE} run -d --name llm-elsewhere {ON_THE_GPU}")
    run_as(guest, USER, f"podman run -d --name llm-alice --label PODMAN_SYSTEMD_UNIT=bystander.service {ON_THE_GPU};"
                        f"podman run -d --name notebook --network slirp4netns {ON_THE_GPU}")
    before = await_jobs(guest, 4)
    assert set(units_of(before).values()) == {None}

    hers = json.loads(run_as(guest, USER, "lockstepctl users --json || true"))
    assert {user["container_name"] for user in hers["users"]} == {"llm-alice", "notebook"} and not hers["complete"]

    guest.configure("StopContainers=llm-* notebook@bob")
    install(guest, NEW)
    [blocker] = guest.await_status("the blocker", lambda s: s["blockers"])["blockers"]
    for command in ("status", "users", "plan"):
        show(guest, command)
    assert "in container notebook@alice" in blocker["message"] and "StopContainers=notebook@alice" in blocker["advice"]
    assert await_jobs(guest, 4) == before

    guest.configure("StopContainers=llm-* notebook@alice")
    assert "Could not" not in guest.await_driver(NEW)["last_repair"]["message"]
    after = assert_all_are_back(guest, before)
    assert "Stopping container notebook@alice" in guest.log() and guest.main_pid("bystander") == bystander

    guest.run("systemctl restart gpu-lockstep")
    assert await_jobs(guest, 4) == after
    assert guest.succeeds(f"pgrep -u {USER} -x slirp4netns")


def test_a_container_that_a_unit_runs_is_stopped_and_started_through_it(guest):
    run_as(guest, "root", f"podman create --name new {ON_THE_GPU}; podman run -d --name adopted {ON_THE_GPU}")
    run_as(guest, USER, f"podman create --name hers {ON_THE_GPU}")
    # systemd may end Podman before it has removed the container, whose name is then still taken.
    guest.write("/etc/systemd/system/attached.service", f"[Service]\nExecStop=/usr/bin/podman stop attached\n"
                f"ExecStart=/usr/bin/podman run --rm --replace --name attached {ON_THE_GPU}\n")
    generate_unit(guest, "root", "new", "--new")
    generate_unit(guest, "root", "adopted")
    generate_unit(guest, USER, "hers")
    units = {"root": "container-new container-adopted attached", USER: "container-hers"}
    for owner, names in units.items():
        systemctl(guest, owner, f"start {names}")

    before = await_jobs(guest, 4)
    assert units_of(before) == {"new": "container-new.service", "adopted": "container-adopted.service",
                                "attached": "attached.service", "hers": f"{USERS_UNIT}container-hers.service"}

    install(guest, NEW)
    guest.await_status("the blockers", lambda s: len(s["blockers"]) == 4)
    assert guest.ctl("plan --stop-users")["containers"] == []
    done = show(guest, "repair --wait --stop-users --yes")
    assert done.returncode == 0 and "stop container hers@alice (container-hers.service)" in done.stdout
    assert_all_are_back(guest, before)

    for owner, names in units.items():
        assert set(systemctl(guest, owner, f"show --value -p NRestarts -p SubState {names}").split()) == {
            "0", "running"}


@pytest.mark.needs("quadlet")
def test_quadlet_units_of_the_system_and_of_a_user(guest):
    system = quadlet_folder("root")
    guest.write(f"{system}/model.container", QUADLET)
    guest.write(f"{system}/team.pod", "[Pod]\nPodName=team\nNetwork=none\n")
    guest.write(f"{system}/member.container", QUADLET + "Pod=team.pod\n")
    guest.write(f"{quadlet_folder(USER)}/chat.container", QUADLET)
    units = {"root": "model member", USER: "chat"}
    for owner, names in units.items():
        systemctl(guest, owner, "daemon-reload")
        systemctl(guest, owner, f"start {names}")

    run_as(guest, "root", f"podman run -d --pod team --name guest {ON_THE_GPU}")
    advice = advice_by_name(guest, await_jobs(guest, 4), "--remedy reload --stop-users")
    assert "shares a pod with" in advice.pop("guest") and set(advice.values()) == {None}
    run_as(guest, "root", "podman rm --force guest")

    before = await_jobs(guest, 3)
    assert units_of(before) == {"systemd-model": "model.service", "systemd-member": "member.service",
                                "systemd-chat": f"{USERS_UNIT}chat.service"}

    guest.configure("StopUnits=model\nStopContainers=systemd-member systemd-chat")
    show(guest, "users")
    show(guest, "plan --remedy reload")
    install(guest, NEW)
    assert "Could not" not in guest.await_driver(NEW)["last_repair"]["message"]
    assert_all_are_back(guest, before)
    assert systemctl(guest, "root", "is-active team-pod") == "active"


def test_what_could_not_be_started_again_is_not_stopped(guest):
    guest.write("/etc/systemd/system/runner.service", "[Service]\nExecStart=/bin/sh -c "
                f"'podman run -d --name step {ON_THE_GPU}; exec sleep infinity'\n")
    guest.run(f"systemctl start runner; systemd-run --unit=once podman run --name once {ON_THE_GPU}")
    run_as(guest, USER, f"podman run -d --rm --name scratch {ON_THE_GPU}; podman run -d --name kept {ON_THE_GPU}")
    jobs = await_jobs(guest, 4)

    show(guest, "plan --remedy reload --stop-users")
    advice = advice_by_name(guest, jobs, "--remedy reload --stop-users")
    assert "StopUnits=runner.service" in advice["step"] and "transient" in advice["once"]
    assert "--rm" in advice["scratch"] and advice["kept"] is None

    manager = guest.main_pid(f"user@{UID}")
    guest.run(f"kill -STOP {manager}")
    advice = advice_by_name(guest, jobs, "--remedy reload --stop-users")
    guest.run(f"kill -CONT {manager}")
    assert f"user@{UID}.service gave no answer within 10s" in advice["kept"]

    run_as(guest, USER, "setsid -f sleep 9999 >/dev/null 2>&1")
    guest.run(f"loginctl disable-linger {USER}")
    advice = advice_by_name(guest, jobs, "--remedy reload --stop-users")
    assert "has logged out" in advice["kept"]


def test_a_user_cannot_have_somebody_elses_container_or_unit_stopped(guest):
    guest.write("/etc/docker/daemon.json", '{"bridge": "none", "iptables": false}')
    guest.run(f"systemctl start docker; docker import /srv/job.tar {IMAGE}", timeout=300)
    roots = guest.out(f"docker run -d --name roots --network none --security-opt apparmor=unconfined {ON_THE_GPU}")
    run_as(guest, USER, f"systemd-run --user --scope --unit=docker-{roots} setsid -f gpu-job >/dev/null 2>&1;"
                        f"podman run -d --name hers {ON_THE_GPU}")
    jobs = await_jobs(guest, 3)
    assert (jobs["roots"]["engine"], jobs[None]["engine"], jobs[None]["container"]) == ("docker", None, roots)

    socket = f"/run/user/{UID}/systemd/private"
    for put_in_place in (f"ln -s /run/systemd/private {socket}",
                         f"touch {socket}; mount --bind /run/systemd/private {socket}"):
        guest.run(f"mv {socket} {socket}.own; {put_in_place}")
        advice = advice_by_name(guest, jobs, "--remedy reload --stop-users")
        guest.run(f"[ -L {socket} ] || umount {socket}; mv -f {socket}.own {socket}")
        assert f"cannot connect to {socket}" in advice["hers"]


def test_a_podman_that_hangs_or_fails_is_named_and_a_restart_loses_nothing(guest):
    run_as(guest, USER, f"podman run -d --name model {ON_THE_GPU}")
    before = await_jobs(guest, 1)
    guest.write("/usr/local/bin/podman", "#!/bin/sh\n[ ! -e /run/hang ] || exec sleep 9999\n"
                "[ ! -e /run/fail ] || { echo \"no space for $(id -un)\" >&2; exit 125; }\n"
                "exec /usr/bin/podman \"$@\"\n")
    guest.run("chmod 755 /usr/local/bin/podman; touch /run/hang /run/fail")
    guest.hook("hold", "validate", "until [ -e /run/go ]; do sleep 1; done")
    guest.configure("StopContainers=model")
    install(guest, NEW)

    guest.await_state("quiescing", "podman inspect did not end within 1min")
    guest.run("rm /run/hang")
    guest.await_state("quiescing", f"no space for {USER}")
    show(guest, "status")
    assert await_jobs(guest, 1) == before

    guest.run("rm /run/fail")
    guest.await_state("validating")
    guest.run("systemctl restart gpu-lockstep; touch /run/go")
    guest.await_driver(NEW)
    assert_all_are_back(guest, before)


def test_containers_come_back_after_a_reboot(guest):
    for owner in ("root", USER):
        run_as(guest, owner, f"podman run -d --name of-{owner} {ON_THE_GPU}")
    before, boot = await_jobs(guest, 2), guest.boot_id()

    guest.run("lockstepctl repair --reboot --stop-users --yes")
    guest.await_boot(after=boot)
    assert "Could not" not in guest.await_driver(OLD)["last_repair"]["message"]
    assert await_jobs(guest, 2).keys() == before.keys()
