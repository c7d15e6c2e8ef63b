"""How the demos show what happens."""
import signal
import textwrap
import time
from contextlib import suppress

from .guest import Guest


def tell(text: str) -> None:
    print(f"\n=== {text}", flush=True)


def show(prompt: str, command: str, output: str) -> None:
    print(f"\n{prompt} {command}\n{textwrap.indent(output.rstrip(), '    ')}", flush=True)


def on_node(guest: Guest, command: str, timeout: int = 180) -> None:
    show("node#", command, guest.run(f"{command} 2>&1", timeout, check=False).stdout)


def follow_journal(guest: Guest) -> None:
    """Prints the journal as it grows, until an attempt has ended."""
    print("\nnode# journalctl -f -t gpu-lockstep", flush=True)
    deadline, seen = time.monotonic() + 900, ""

    while "Result: " not in seen and time.monotonic() < deadline:
        new = guest.out("journalctl -q -t gpu-lockstep --no-hostname --cursor-file=/run/demo-cursor")
        if new:
            print(textwrap.indent(new, "    "), flush=True)
        seen += new
        time.sleep(2)


def await_interrupt() -> None:
    with suppress(KeyboardInterrupt):
        signal.pause()
