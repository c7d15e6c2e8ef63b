"""The versionlocks of dnf 4 and dnf 5, and zypper's locks, which rpm does not know of.

A rollback has to respect them, and cannot ask the package managers. Those apply a hold only to the packages in their
repositories, and a saved file is in none. So this module reads the three formats itself.
"""
import configparser
import fnmatch
import functools
import re
from pathlib import Path
from typing import Dict, List, Optional

from protocol import Failure, Message
from rpm_versions import holds, RELATIONS, split

DNF4_SETTINGS = "/etc/dnf/plugins/versionlock.conf"
DNF5_LOCKS = Path("/etc/dnf/versionlock.toml")
EQUAL = ("=", "==")
ZYPPER_LOCKS = Path("/etc/zypp/locks")
INSTALLED_REPOSITORY = "@System"

# The attributes that a lock can search, and rpm's tags for them.
ZYPPER_TAGS = {
    "solvable_name": "NAME",
    "solvable_arch": "ARCH",
    "solvable_summary": "SUMMARY",
    "solvable_description": "DESCRIPTION",
    "solvable_group": "GROUP",
    "solvable_license": "LICENSE",
}

# The values of each of its keys.
Lock = Dict[str, List[str]]


def read_dnf4_lines() -> List[str]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(DNF4_SETTINGS, encoding="utf-8")

    path = settings.get("main", "locklist", fallback="")
    if not path or not settings.getboolean("main", "enabled", fallback=True):
        return []
    if not Path(path).exists():
        return []
    return Path(path).read_text(encoding="utf-8", errors="replace").splitlines()


def dnf4_forbids(name: str, version: Optional[str]) -> bool:
    """A line is NAME-EPOCH:VERSION-RELEASE.*, and one with a ! before it bans that version."""
    locks: List[bool] = []
    bans: List[bool] = []

    for line in read_dnf4_lines():
        match = re.fullmatch(r"(!?)(?:\d+:)?(.+?)-(?:\d+:)?(\d[^-]*(?:-[^-]+)?)", line.strip())
        if match and fnmatch.fnmatchcase(name, match.group(2)):
            fits = version is not None and fnmatch.fnmatchcase(f"{version.split(':')[-1]}.*", f"{match.group(3)}*")
            (bans if match.group(1) else locks).append(fits)

    return any(bans) or (bool(locks) and not any(locks))


@functools.lru_cache(maxsize=None)
def read_dnf5_entries() -> List[Message]:
    """Like dnf 5, this skips a file of another version, and an entry that has no name or no condition."""
    if not DNF5_LOCKS.exists():
        return []

    try:
        # Every distribution with dnf 5 has a Python that is new enough for it.
        import tomllib
        document = tomllib.loads(DNF5_LOCKS.read_text(encoding="utf-8"))
        entries = document.get("packages", []) if document.get("version") == "1.0" else []
        return [entry for entry in entries if entry.get("name") and entry.get("conditions")]
    except (AttributeError, ImportError, OSError, TypeError, ValueError) as error:
        raise Failure(f"{DNF5_LOCKS} cannot be read: {error}") from error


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


def dnf5_forbids(name: str, version: Optional[str], architecture: str) -> bool:
    """A version has to meet all conditions of one entry. A range of versions does not keep a package installed."""
    entries = [entry for entry in read_dnf5_entries() if fnmatch.fnmatchcase(name, entry["name"])]

    if version is None:
        return any(map(names_one_version, entries))

    for entry in entries:
        if all(meets(condition, version, architecture) for condition in entry["conditions"]):
            return False
    return bool(entries)


def read_zypper_locks() -> List[Lock]:
    """locks(5) has the format."""
    if not ZYPPER_LOCKS.exists():
        return []

    locks: List[Lock] = [{}]
    for line in ZYPPER_LOCKS.read_text(encoding="utf-8", errors="replace").splitlines():
        key, colon, value = line.partition(":")
        if line.startswith("#"):
            continue

        if colon:
            locks[-1].setdefault(key.strip(), []).append(value.strip())
        else:
            locks.append({})
    return [lock for lock in locks if lock]


def setting(lock: Lock, key: str, default: str) -> str:
    return lock.get(key, [default])[-1]


def text_matches(lock: Lock, pattern: str, text: str) -> bool:
    expressions = {
        "exact": rf"\A{re.escape(pattern)}\Z",
        "glob": rf"\A{fnmatch.translate(pattern)}",
        "regex": pattern,
        "word": rf"\b{re.escape(pattern)}\b",
    }
    expression = expressions.get(setting(lock, "match_type", "substring"), re.escape(pattern))
    is_case_sensitive = setting(lock, "case_sensitive", "off") in ("on", "true", "yes", "1")

    try:
        return bool(re.search(expression, text, 0 if is_case_sensitive else re.IGNORECASE))
    except re.error as error:
        raise Failure(f'{ZYPPER_LOCKS} has "{pattern}", which is no regular expression: {error}') from error


def attributes_match(lock: Lock, attributes: Dict[str, str]) -> bool:
    strings = lock.get("query_string", [])
    searched = [key for key in lock if key.startswith("solvable_")] or list(attributes)

    for key in searched:
        if key not in attributes:
            continue

        # With nothing to search for, every package matches.
        patterns = [pattern for pattern in lock.get(key, []) + strings if pattern]
        if not patterns or any(text_matches(lock, pattern, attributes[key]) for pattern in patterns):
            return True
    return False


def version_matches(lock: Lock, version: str) -> bool:
    match = re.fullmatch(r"(<=|>=|==|!=|<|>|=)?\s*(\S+)", setting(lock, "version", ""))
    if not match:
        return True

    # A bound with no release stands for all releases.
    if not split(match.group(2))[2]:
        version = version.partition("-")[0]
    return holds(version, match.group(1) or "=", match.group(2))


def scope_matches(lock: Lock, is_installed: bool) -> bool:
    if "package" not in lock.get("type", ["package"]):
        return False

    # A saved file comes from no repository.
    if "repo" in lock and not (is_installed and INSTALLED_REPOSITORY in lock["repo"]):
        return False
    return setting(lock, "install_status", "all") != ("not-installed" if is_installed else "installed")


def zypper_forbids(attributes: Dict[str, str], version: str, is_installed: bool) -> bool:
    """A locked package stays as it is: installed, or not installed."""
    locks = [lock for lock in read_zypper_locks() if scope_matches(lock, is_installed)]
    return any(version_matches(lock, version) and attributes_match(lock, attributes) for lock in locks)
