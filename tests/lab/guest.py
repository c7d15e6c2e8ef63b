"""A virtual machine with no network but ssh and, if asked for, a way to one API server on loopback."""
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from .common import free_port, LabError, progress, run, stop, wait_for
from .image import Image

API_ADDRESS = "10.0.2.100"
BUS_OBJECT = "io.gpu_lockstep.Manager1 /io/gpu_lockstep/Manager1 io.gpu_lockstep.Manager1"
DROP_IN = "/etc/gpu-lockstep/gpu-lockstep.conf.d/lab.conf"
# On a busy machine, emulation can take longer to find the disks than systemd would wait. With addresses that
# are not random, the emulator translates a program once, and not at each start.
CMDLINE = ("root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off fsck.mode=skip "
           "systemd.default_device_timeout_sec=600 norandmaps init_on_alloc=0")
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
TIMED_OUT, SSH_FAILED = 124, 255


def has_kvm() -> bool:
    # Some sandboxes have a /dev/kvm that opens and then runs no ordinary guest.
    flags = Path("/proc/cpuinfo").read_text().split()
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and ("vmx" in flags or "svm" in flags)


class Guest:
    def __init__(self, image: Image, payload: dict[str, Path], api_port: int | None = None, cmdline: str = "") -> None:
        """The payload's files and folders appear under /lab. The cmdline is added to the kernel's."""
        self.image, self.api_port = image, api_port
        self.cmdline = f"{CMDLINE} {cmdline}"
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-lockstep-guest."))
        self.qemu: subprocess.Popen[bytes] | None = None
        self.ssh: list[str] = []
        self.log_start = ""

        (tree := self.folder / "payload").mkdir()
        for name, source in payload.items():
            run("cp", "-rL", source, tree / name)
        run("mke2fs", "-q", "-t", "ext4", "-d", tree, self.folder / "payload.img", "2G")
        shutil.rmtree(tree)
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image.folder / "disk", self.folder / "disk.qcow2")

    def __enter__(self) -> "Guest":
        try:
            self.boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.power_off()
        # ssh removes its own socket at the same moment.
        shutil.rmtree(self.folder, ignore_errors=True)

    def boot_options(self) -> list[str]:
        """QEMU itself loads the image's kernel, which is quicker than firmware and a boot loader."""
        return ["-kernel", str(self.image.folder / "vmlinuz"), "-initrd", str(self.image.folder / "initrd"),
                "-append", self.cmdline]

    def start_qemu(self, *more: str) -> None:
        port = free_port()
        network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"
        if self.api_port:
            network += f",guestfwd=tcp:{API_ADDRESS}:6443-cmd:socat - TCP:127.0.0.1:{self.api_port}"

        with open(self.folder / "qemu.log", "wb") as log, open(self.folder / "console.log", "ab") as console:
            self.qemu = subprocess.Popen([
                "qemu-system-x86_64", "-machine", "q35", "-smp", "2", "-m", "3072", "-display", "none", "-nodefaults",
                *(["-accel", "kvm", "-cpu", "host"] if has_kvm() else ["-accel", "tcg"]),
                "-drive", f"file={self.folder}/disk.qcow2,if=virtio,cache=unsafe",
                "-drive", f"file={self.folder}/payload.img,if=virtio,format=raw,readonly=on",
                "-nic", network, "-device", "pci-testdev", "-device", "virtio-rng-pci",
                "-serial", "stdio", "-qmp", f"unix:{self.folder}/qmp,server=on,wait=off", *self.boot_options(), *more,
            ], stdin=subprocess.PIPE, stdout=console, stderr=log)

        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "BatchMode=yes",
                   "ConnectTimeout=20", "IdentitiesOnly=yes", "KexAlgorithms=curve25519-sha256", "ControlMaster=auto",
                   f"ControlPath={self.folder}/ssh-{port}", "ControlPersist=600",
                   # A reboot does not always close the shared connection.
                   "ServerAliveInterval=10", "ServerAliveCountMax=4"]
        self.ssh = ["ssh", "-F", "/dev/null", "-i", str(self.image.folder / "key"), "-p", str(port),
                    *(f"-o{option}" for option in options), "root@127.0.0.1"]

    def boot(self) -> None:
        progress(f"booting a guest {'with KVM' if has_kvm() else 'in emulation, which takes about a minute'}")
        self.start_qemu()
        self.await_boot()

    def monitor(self, command: str) -> None:
        """For those commands of QEMU's monitor that print only errors."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(600)
            connection.connect(str(self.folder / "qmp"))
            replies = (reply for reply in map(json.loads, connection.makefile()) if reply.keys() & {"return", "error"})

            for request in ({"execute": "qmp_capabilities"},
                            {"execute": "human-monitor-command", "arguments": {"command-line": command}}):
                connection.sendall(json.dumps(request).encode())
                if (reply := next(replies, None)) not in ({"return": {}}, {"return": ""}):
                    raise LabError(f"QEMU answered {command} with {reply}")

    def save(self, name: str) -> None:
        """Memory, devices and disks go into the disks' own files. Then the guest is powered off."""
        run(*self.ssh[:-1], "-O", "exit", self.ssh[-1], check=False)
        self.monitor("stop")
        self.monitor(f"savevm {name}")
        self.power_off()

    def restore(self, name: str) -> None:
        (self.folder / "console.log").unlink()
        self.start_qemu("-loadvm", name)
        self.await_answer(interval=0.2)

        # Its clock has stood still. The peers of its connections are gone, and an idle watch would never notice.
        self.run(f"date -us @{time.time()}" + (f"; ss --kill --tcp dst {API_ADDRESS}" if self.api_port else ""))

    def await_answer(self, after: str = "", interval: float = 2) -> None:
        def is_up() -> bool:
            if not self.qemu or self.qemu.poll() is not None:
                raise LabError(f"QEMU has ended: {(self.folder / 'qemu.log').read_text()}")
            return self.boot_id() not in ("", after)

        wait_for("the guest to answer", is_up, timeout=600, interval=interval)

    def await_boot(self, after: str = "") -> None:
        """Waits until a boot with another ID than `after` is complete."""
        self.await_answer(after)
        self.run("systemctl is-system-running --wait", timeout=300, check=False)

    def boot_id(self) -> str:
        """Empty while the guest does not answer."""
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False).stdout.strip()

    def console(self) -> str:
        """With no escape sequences."""
        return re.sub(r"\x1b\[[0-9;=?]*[a-zA-Z]", "", (self.folder / "console.log").read_text(errors="replace"))

    def has_restarted(self) -> bool:
        """The console tells at once. A command may hang until the next boot is complete."""
        return "reboot: Restarting system" in self.console()

    def power_off(self) -> None:
        if self.qemu:
            stop(self.qemu)
            self.qemu = None

    def run(self, script: str, timeout: int = 180, **options: Any) -> subprocess.CompletedProcess[str]:
        return run(*self.ssh, f"timeout {timeout} sh -ec {shlex.quote(script)}", timeout=timeout + 60, **options)

    def out(self, script: str, timeout: int = 180) -> str:
        return self.run(script, timeout).stdout.strip()

    def succeeds(self, script: str) -> bool:
        """A timeout or a failure of ssh is no answer, or it would pass every test that expects a failure."""
        done = self.run(script, check=False)
        if done.returncode in (TIMED_OUT, SSH_FAILED):
            raise LabError(f"{script} exited {done.returncode}: {done.stderr}")
        return done.returncode == 0

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {os.path.dirname(path)}; cat >{path}", input=text)

    def on_terminal(self, command: str, typed: str = "", timeout: int = 600) -> subprocess.CompletedProcess[str]:
        return self.run(f"script -qec {shlex.quote(command)} /dev/null", timeout, input=typed, check=False)

    def main_pid(self, unit: str) -> str:
        return self.out(f"systemctl show --value -p MainPID {unit}")

    def device(self, path: str) -> tuple[int, int, str]:
        """Its major and minor number, and its mode."""
        major, minor, mode = self.out(f"stat -Lc '%t %T %a' {path}").split()
        return int(major, 16), int(minor, 16), mode

    def configure(self, text: str) -> None:
        self.write(DROP_IN, f"[Repair]\n{text}\n")
        self.run("systemctl reload gpu-lockstep")

    def hook(self, name: str, phases: str, body: str) -> None:
        self.write(path := f"/etc/gpu-lockstep/hooks.d/.{name}", f"#!/bin/sh\n# lockstep-phases: {phases}\n{body}\n")
        self.run(f"chmod 755 {path}; mv {path} /etc/gpu-lockstep/hooks.d/{name}")

    def ctl(self, arguments: str) -> Any:
        """lockstepctl's JSON, whatever it thinks of the host."""
        done = self.run(f"lockstepctl {arguments} --json", timeout=900, check=False)
        if not done.stdout:
            raise LabError(f"lockstepctl {arguments} exited {done.returncode}: {done.stderr}")
        return json.loads(done.stdout)

    def await_status(self, what: str, test: Any, timeout: float = 300) -> Any:
        def probe() -> Any:
            done = self.run("lockstepctl status --json", check=False)
            return done.returncode == 0 and test(status := json.loads(done.stdout)) and status

        try:
            return wait_for(what, probe, timeout, interval=2)
        except LabError as error:
            raise LabError(f"{error}\n{self.journal()[-5000:]}") from None

    def await_state(self, state: str, reason: str = "", timeout: float = 300) -> Any:
        return self.await_status(f"state {state}, with a reason that says {reason!r}",
                                 lambda s: s["state"] == state and reason in (s["reason"] or ""), timeout)

    def await_driver(self, version: str) -> Any:
        return self.await_status(f"driver {version} to be healthy", lambda s: (
            s["state"], s["verdict"], s["remedy"], s["versions"]["loaded"]) == ("idle", "ok", "none", version))

    def cursor(self) -> str:
        """Of our last line, if there is one. After another program's, an old journalctl skips our next line."""
        return self.out("journalctl -t gpu-lockstep -n1 --show-cursor || true").partition("-- cursor: ")[2]

    def journal(self, after: str = "") -> str:
        return self.out("journalctl -o cat -t gpu-lockstep" + (f" --after-cursor='{after}'" if after else ""))

    def log(self) -> str:
        """What the service has logged since the scenario began."""
        return self.journal(self.log_start)
