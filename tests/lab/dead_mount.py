"""Run in a guest: mounts a FUSE file system whose server never answers, and keeps a descriptor on it."""
import ctypes
import os
import signal
from pathlib import Path

server = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={server},rootmode=40000,user_id=0,group_id=0".encode()
if ctypes.CDLL(None).mount(b"dead", b"/mnt", b"fuse", 0, options) != 0:
    raise SystemExit("cannot mount")

held = os.open("/mnt", os.O_PATH)
Path("/run/dead-pid").write_text(str(os.getpid()))
signal.pause()
