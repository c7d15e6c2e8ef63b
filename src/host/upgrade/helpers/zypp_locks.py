"""zypper's locks, which rpm does not know of. locks(5) has the format."""
import fnmatch
import re
from pathlib import Path
from typing import Dict, List

from protocol import Failure
from rpm_versions import holds, split

LOCKS = Path("/etc/zypp/locks")
INSTALLED_REPOSITORY = "@System"

# The attributes that a lock can search, and rpm's tags for them.
TAGS = {
    "solvable_name": "NAME",
    "solvable_arch": "ARCH",
    "solvable_summary": "SUMMARY",
    "solvable_description": "DESCRIPTION",
    "solvable_group": "GROUP",
    "solvable_license": "LICENSE",
}

# The values of each of its keys.
Lock = Dict[str, List[str]]


def read_locks() -> List[Lock]:
    if not LOCKS.exists():
        return []

    locks: List[Lock] = [{}]
    for line in LOCKS.read_text(encoding="utf-8", errors="replace").splitlines():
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
        raise Failure(f'{LOCKS} has "{pattern}", which is no regular expression: {error}') from error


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


def is_locked(attributes: Dict[str, str], version: str, is_installed: bool) -> bool:
    """A locked package stays as it is: installed, or not installed."""
    locks = [lock for lock in read_locks() if scope_matches(lock, is_installed) and version_matches(lock, version)]
    return any(attributes_match(lock, attributes) for lock in locks)
