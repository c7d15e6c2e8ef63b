"""dnf 5's versionlock, which neither rpm nor dnf 4's library knows of."""
import fnmatch
import functools
from pathlib import Path
from typing import List, Optional

from protocol import Failure, Message
from rpm_versions import holds, RELATIONS, split

LOCKS = Path("/etc/dnf/versionlock.toml")
EQUAL = ("=", "==")


@functools.lru_cache(maxsize=None)
def read_entries() -> List[Message]:
    """Like dnf 5, this skips an entry that has no name or no condition."""
    if not LOCKS.exists():
        return []

    try:
        # Every distribution with dnf 5 has a Python that is new enough for it.
        import tomllib
        entries = tomllib.loads(LOCKS.read_text(encoding="utf-8")).get("packages", [])
        return [entry for entry in entries if entry.get("name") and entry.get("conditions")]
    except (AttributeError, ImportError, OSError, TypeError, ValueError) as error:
        raise Failure(f"{LOCKS} cannot be read: {error}") from error


def meets(condition: Message, version: str, architecture: str) -> bool:
    """dnf 5 skips a condition that it does not understand."""
    key, relation, value = (str(condition.get(member, "")) for member in ("key", "comparator", "value"))

    if relation not in RELATIONS or not value:
        return True
    if key == "evr":
        return holds(version, relation, value)
    if key == "epoch" and value.isdigit():
        return holds(split(version)[0], relation, value)
    if key == "arch" and relation in (*EQUAL, "!=", "<>"):
        return (architecture == value) == (relation in EQUAL)
    return True


def names_one_version(entry: Message) -> bool:
    return any(each.get("key") == "evr" and each.get("comparator") in EQUAL for each in entry["conditions"])


def locked_names() -> List[str]:
    """Globs."""
    return [entry["name"] for entry in read_entries()]


def forbids(name: str, version: Optional[str], architecture: str) -> bool:
    """A version has to meet all conditions of one entry. A range of versions does not keep a package installed."""
    entries = [entry for entry in read_entries() if fnmatch.fnmatchcase(name, entry["name"])]

    if version is None:
        return any(map(names_one_version, entries))

    for entry in entries:
        if all(meets(condition, version, architecture) for condition in entry["conditions"]):
            return False
    return bool(entries)
