"""Which versions unattended-upgrades would take, by its settings and by apt's pins and holds."""
import fnmatch
import functools
import re
import subprocess
from typing import Dict, List, Optional, Pattern

import apt_pkg

from protocol import Failure

SECTION = "Unattended-Upgrade::"
GATE_TAG = "gpu-lockstep-"
PRIORITY_NEVER = -32768
PRIORITY_DOWNGRADE = 1000

ORIGIN_FIELDS = {
    "o": "origin", "origin": "origin",
    "l": "label", "label": "label",
    "a": "archive", "archive": "archive", "suite": "archive",
    "c": "component", "component": "component",
    "n": "codename", "codename": "codename",
    "site": "site",
}

# The globs that the fields of a package list have to match.
Origin = Dict[str, str]


@functools.lru_cache(maxsize=None)
def lsb_release(option: str) -> str:
    return subprocess.check_output(["lsb_release", "-s", option], universal_newlines=True).strip()


def expand(text: str) -> str:
    text = re.sub(r"\$\{?distro_id\}?", lambda _: lsb_release("-i"), text)
    return re.sub(r"\$\{?distro_codename\}?", lambda _: lsb_release("-c"), text)


def split_unescaped(text: str, separator: str) -> List[str]:
    parts = re.split(r"(?<!\\)" + separator, text)
    return [part.replace("\\" + separator, separator).strip() for part in parts]


def setting(key: str) -> List[str]:
    return [value for value in apt_pkg.config.value_list(SECTION + key) if value.strip()]


def parse_pattern(text: str) -> Origin:
    """Such as "origin=Debian,codename=bookworm"."""
    origin = {}
    for term in split_unescaped(text, ","):
        field, equals, glob = term.partition("=")
        if not equals or field.strip() not in ORIGIN_FIELDS:
            raise Failure(f'{SECTION}Origins-Pattern has "{text}", in which "{term}" is not understood')
        origin[ORIGIN_FIELDS[field.strip()]] = expand(glob.strip())
    return origin


def parse_pair(text: str) -> Origin:
    """Such as "Ubuntu:noble-security", or the same with a space."""
    parts = split_unescaped(text, ":")
    if len(parts) == 1:
        parts = parts[0].split()
    if len(parts) != 2:
        raise Failure(f'{SECTION}Allowed-Origins has "{text}", which is not ORIGIN:ARCHIVE')
    return {"origin": expand(parts[0]), "archive": expand(parts[1])}


def comes_from(file: apt_pkg.PackageFile, origin: Origin) -> bool:
    return all(fnmatch.fnmatchcase(getattr(file, field) or "", glob) for field, glob in origin.items())


def name_patterns(key: str) -> List[Pattern[str]]:
    # The gate's own items are not the administrator's.
    for item in apt_pkg.config.list(SECTION + key):
        if item.rpartition("::")[2].startswith(GATE_TAG):
            apt_pkg.config.clear(item)

    try:
        return [re.compile(pattern) for pattern in setting(key)]
    except re.error as error:
        raise Failure(f'{SECTION}{key} has "{error.pattern!s}", which is no regular expression: {error}')


def name_of(package: apt_pkg.Package) -> str:
    """With ":ARCH" only for a foreign architecture."""
    return package.get_fullname(True)


def is_installed(version: apt_pkg.Version) -> bool:
    current = version.parent_pkg.current_ver
    return current is not None and current.id == version.id


def is_older(version: apt_pkg.Version) -> bool:
    current = version.parent_pkg.current_ver
    return current is not None and apt_pkg.version_compare(version.ver_str, current.ver_str) < 0


class Archive:
    def __init__(self) -> None:
        self.blacklist = name_patterns("Package-Blacklist")
        self.whitelist = name_patterns("Package-Whitelist")
        self.strict = apt_pkg.config.find_b(SECTION + "Package-Whitelist-Strict")

        self.cache = apt_pkg.Cache(None)
        self.depcache = apt_pkg.DepCache(self.cache)
        self.records = apt_pkg.PackageRecords(self.cache)

        origins = [parse_pattern(text) for text in setting("Origins-Pattern")]
        origins += [parse_pair(text) for text in setting("Allowed-Origins")]
        self.allowed_files = set()

        # With the other lists pinned away, apt's resolver takes no dependency from them either.
        for file in self.cache.file_list:
            if file.not_source:
                continue
            if any(comes_from(file, origin) for origin in origins):
                self.allowed_files.add(file.id)
            else:
                self.depcache.policy.set_priority(file, PRIORITY_NEVER)
        self.depcache.init()

    def find(self, name: str) -> Optional[apt_pkg.Package]:
        return self.cache[name] if name in self.cache else None

    def is_whitelisted(self, package: apt_pkg.Package) -> bool:
        return not self.whitelist or any(pattern.match(package.name) for pattern in self.whitelist)

    def why_frozen(self, package: apt_pkg.Package) -> Optional[str]:
        if package.selected_state == apt_pkg.SELSTATE_HOLD:
            return "is on hold"
        if any(pattern.match(package.name) for pattern in self.blacklist):
            return f"is in {SECTION}Package-Blacklist"
        if self.strict and not self.is_whitelisted(package):
            return f"is not in {SECTION}Package-Whitelist"
        return None

    def is_released(self, version: apt_pkg.Version) -> bool:
        """Whether an allowed origin offers it to every machine, and not only to a phase."""
        for source in version.file_list:
            if source[0].id not in self.allowed_files:
                continue

            self.records.lookup(source)
            if apt_pkg.TagSection(self.records.record).get("Phased-Update-Percentage", "100") == "100":
                return True
        return False

    def offers(self, package: apt_pkg.Package) -> List[apt_pkg.Version]:
        """Newest first, and without the installed version."""
        if self.why_frozen(package):
            return []

        priority = self.depcache.policy.get_priority
        versions = [version for version in package.version_list if is_installed(version) or self.is_released(version)]

        # A pin that prefers some versions rules out the others. It counts for an older one only if apt would go back.
        rivals = [priority(each) for each in versions if not is_older(each) or priority(each) >= PRIORITY_DOWNGRADE]
        least = max([1, *rivals])
        return [version for version in versions if priority(version) >= least and not is_installed(version)]
