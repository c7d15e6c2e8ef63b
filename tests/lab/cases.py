"""Tables of hosts for lockstepctl check. Each case is also packed by `report` and diagnosed again."""
import gzip
import tempfile
from pathlib import Path

from .common import run
from .host import GPU, KERNEL, lockstepctl

EXIT = {"ok": 0, "absent": 0, "mismatch": 3, "broken": 3, "unknown": 4}
MODULES = f"usr/lib/modules/{KERNEL}"


class Cases(dict):
    def case(self, verdict, remedy, *codes, says=""):
        """The findings must be exactly these. The host starts out healthy on the old driver."""
        def register(function):
            self[function.__name__] = (function, verdict, remedy, set(codes), says)
        return register

    def healthy(self, function):
        self.case("ok", "none")(function)

    def check(self, host, name):
        arrange, *expected = self[name]
        arrange(host)
        assert expect(host, *expected) == unpacked_report(host).ask("check")[1]


def unpacked_report(host):
    archive, folder = host.root.parent / "report.tar.gz", host.root.parent / "unpacked"
    assert lockstepctl("report", archive, "--root", host.root).returncode == 0
    folder.mkdir()
    run("tar", "-xpf", archive, "-C", folder)
    assert b"hunter2" not in gzip.decompress(archive.read_bytes())
    host.root = folder
    return host


def expect(host, verdict, remedy, codes, says=""):
    status, got = host.ask("check")
    assert (got["verdict"], got["remedy"], {f["code"] for f in got["findings"]}) == (verdict, remedy, codes), got
    assert status == EXIT[verdict]
    if codes:
        assert says and says in " ".join(f"{f['message']} {f['advice']}" for f in got["findings"]), got["findings"]
    return got


def unload(host):
    host.remove("sys/module/nvidia*")
    host.remove(f"{GPU}/driver")


def lock_down(host, *keys):
    host.write("sys/kernel/security/lockdown", "none [integrity] confidentiality\n")
    host.write("proc/keys", "".join(f"0a I------ 1 perm 1f010000 0 0 asymmetri {key}: 12ab: X509.rsa 12ab []\n"
                                    for key in ("Vendor CA", *keys)))


def cpio(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        run("cpio", "-o", "-H", "newc", "-O", "archive", input="\n".join(files), cwd=folder)
        return Path(folder, "archive").read_bytes()
