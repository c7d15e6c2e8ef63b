"""A saved state of a guest and of what runs beside it, from which any number of scenarios can start."""
import uuid
from contextlib import contextmanager
from typing import Generic, Iterator, Protocol, TypeVar


class Machine(Protocol):
    def save(self, name: str) -> None:
        """Leaves it powered off."""

    def restore(self, name: str) -> None:
        """It has to be powered off."""

    def power_off(self) -> None:
        ...


M = TypeVar("M", bound=Machine)


class Snapshot(Generic[M]):
    """The machine runs only inside restored(), so those that wait for their next scenario cost no time or memory."""

    def __init__(self, machine: M) -> None:
        self.machine = machine
        self.name = f"snapshot-{uuid.uuid4()}"
        machine.save(self.name)

    @contextmanager
    def restored(self) -> Iterator[M]:
        try:
            self.machine.restore(self.name)
            yield self.machine
        finally:
            self.machine.power_off()
