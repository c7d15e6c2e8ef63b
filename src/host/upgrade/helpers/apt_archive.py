"""Which versions in apt's lists the gate may take.

Those are the ones that unattended-upgrades would take without the gate. That program is a script with no library, so
Archive applies its origins, blacklist and whitelist, and asks apt for the pins and the holds.

The driver's packages differ in one thing: they keep to the origin of the installed driver. They follow it even if
unattended-upgrades may not use it, and they come from no other.
"""
# python3-apt's stubs lack some of its documented members.
# mypy: disable-error-code="attr-defined"
import fnmatch
import functools
import re
import subprocess
from email.utils import parseaddr
from typing import Dict, Iterable, List, Optional, Pattern, Set

import apt_pkg

from protocol import DRIVER_VERSION, Failure, has_name, unknown_origin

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

# The option of lsb_release that gives each variable.
VARIABLES = {"distro_id": "-i", "distro_codename": "-c", "distro_release": "-r"}

# The globs that the fields of a package list have to match.
Rule = Dict[str, str]
# The IDs of package lists.
Lists = Set[int]


@functools.lru_cache(maxsize=None)
def lsb_release(option: str) -> str:
    return subprocess.check_output(["lsb_release", "-s", option], universal_newlines=True).strip()


def expand(text: str) -> str:
    return re.sub(r"\$\{?(" + "|".join(VARIABLES) + r")\}?", lambda match: lsb_release(VARIABLES[match.group(1)]), text)


def split_unescaped(text: str, separator: str) -> List[str]:
    parts = re.split(r"(?<!\\)" + separator, text)
    return [part.replace("\\" + separator, separator).strip() for part in parts]


def setting(key: str) -> List[str]:
    return [value for value in apt_pkg.config.value_list(SECTION + key) if value.strip()]


def parse_pattern(text: str) -> Rule:
    """Such as "origin=Debian,codename=bookworm"."""
    rule = {}
    for term in split_unescaped(text, ","):
        field, equals, glob = term.partition("=")
        if not equals or field.strip() not in ORIGIN_FIELDS:
            raise Failure(f'{SECTION}Origins-Pattern has "{text}", in which "{term}" is not understood')
        rule[ORIGIN_FIELDS[field.strip()]] = expand(glob.strip())
    return rule


def parse_pair(text: str) -> Rule:
    """Such as "Ubuntu:noble-security", or the same with a space."""
    parts = split_unescaped(text, ":")
    if len(parts) == 1:
        parts = parts[0].split()
    if len(parts) != 2:
        raise Failure(f'{SECTION}Allowed-Origins has "{text}", which is not ORIGIN:ARCHIVE')
    return {"origin": expand(parts[0]), "archive": expand(parts[1])}


def satisfies(file: apt_pkg.PackageFile, rule: Rule) -> bool:
    return all(fnmatch.fnmatchcase(getattr(file, field) or "", glob) for field, glob in rule.items())


def origin_of(file: apt_pkg.PackageFile) -> str:
    """All suites and mirrors of an archive have the same."""
    return file.origin or file.site or "a local repository"


def origins_of(version: apt_pkg.Version) -> Set[str]:
    return {origin_of(file) for file, _ in version.file_list if not file.not_source}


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
    """apt's cache, with only the versions that the gate may take."""

    def __init__(self, names: List[str]) -> None:
        """The names are globs for the driver's packages."""
        self.names = names
        self.blacklist = name_patterns("Package-Blacklist")
        self.whitelist = name_patterns("Package-Whitelist")
        self.strict = apt_pkg.config.find_b(SECTION + "Package-Whitelist-Strict")

        self.cache = apt_pkg.Cache(None)
        self.depcache = apt_pkg.DepCache(self.cache)
        self.records = apt_pkg.PackageRecords(self.cache)
        self.files = [file for file in self.cache.file_list if not file.not_source]

        rules = [parse_pattern(text) for text in setting("Origins-Pattern")]
        rules += [parse_pair(text) for text in setting("Allowed-Origins")]
        self.allowed: Lists = {file.id for file in self.files if any(satisfies(file, rule) for rule in rules)}
        self.followed = self.allowed

    def maintainer_domain(self, version: apt_pkg.Version) -> str:
        """A distribution's teams and their names change, and its mail domain stays."""
        self.records.lookup(version.file_list[0])
        return parseaddr(self.records.maintainer)[1].rpartition("@")[2]

    def find_origins(self, package: apt_pkg.Package, remembered: List[str]) -> Set[str]:
        """Where an installed package came from, and where its maintainers carry it on.

        dpkg does not record that, and most archives drop a version for the next. The same maintainers also publish
        under several origins, as for Ubuntu's ESM and Debian's backports. So their other versions count too, if
        unattended-upgrades may use that origin, or if an earlier survey has found the driver there."""
        installed = package.current_ver
        origins = origins_of(installed)
        trusted = {origin_of(file) for file in self.files if file.id in self.allowed}
        if not origins:
            trusted.update(remembered)

        domain = self.maintainer_domain(installed)
        for version in package.version_list:
            if self.maintainer_domain(version) == domain:
                origins |= origins_of(version) & trusted

        newest = package.version_list[0]
        if not origins and not is_installed(newest) and not self.why_frozen(package):
            raise unknown_origin(name_of(package), newest.ver_str, ", ".join(sorted(origins_of(newest))))
        return origins

    def lists_of(self, origins: Iterable[str]) -> Lists:
        """If unattended-upgrades may use some lists of an origin, such as its security suite, only those count."""
        lists: Lists = set()
        for origin in origins:
            own = {file.id for file in self.files if origin_of(file) == origin}
            allowed = own & self.allowed
            lists |= allowed if allowed else own
        return lists

    def is_of_driver(self, package: apt_pkg.Package) -> bool:
        if not any(DRIVER_VERSION.search(version.ver_str) for version in package.version_list):
            return False
        return has_name(package.name, self.names)

    def driver_lists(self, package: apt_pkg.Package) -> Lists:
        """A part may have an origin of its own, such as NVIDIA's Fabric Manager beside Ubuntu's driver."""
        if not package.current_ver:
            return self.followed
        return self.followed | self.lists_of(origins_of(package.current_ver))

    def follow(self, origins: List[str]) -> None:
        """To be called once, before anything is marked."""
        if origins:
            self.followed = self.lists_of(origins)

        usable = self.allowed | self.followed
        for package in self.cache.packages:
            if package.current_ver and self.is_of_driver(package):
                usable |= self.driver_lists(package)

        # With the other lists pinned away, apt's resolver takes no dependency from them either.
        for file in self.files:
            if file.id not in usable:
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

    def is_released(self, version: apt_pkg.Version, lists: Lists) -> bool:
        """Whether one of the lists offers it to every machine, and not only to a phase."""
        for source in version.file_list:
            if source[0].id not in lists:
                continue

            self.records.lookup(source)
            if apt_pkg.TagSection(self.records.record).get("Phased-Update-Percentage", "100") == "100":
                return True
        return False

    def offers_in(self, package: apt_pkg.Package, lists: Lists) -> List[apt_pkg.Version]:
        """Newest first, and without the installed version."""
        if self.why_frozen(package):
            return []

        priority = self.depcache.policy.get_priority
        versions = [each for each in package.version_list if is_installed(each) or self.is_released(each, lists)]

        # A pin that prefers some versions rules out the others. It counts for an older one only if apt would go back.
        rivals = [priority(each) for each in versions if not is_older(each) or priority(each) >= PRIORITY_DOWNGRADE]
        least = max([1, *rivals])
        return [version for version in versions if priority(version) >= least and not is_installed(version)]

    def offers(self, package: apt_pkg.Package) -> List[apt_pkg.Version]:
        """The versions that it may move to by itself."""
        return self.offers_in(package, self.driver_lists(package) if self.is_of_driver(package) else self.allowed)

    def obtainable(self, package: apt_pkg.Package) -> Set[int]:
        """The IDs of the versions that it may get if another package needs that, as NVIDIA's need its own DKMS."""
        return {version.id for version in self.offers(package) + self.offers_in(package, self.followed)}
