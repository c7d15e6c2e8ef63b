"""dnf 4's versionlock plugin, which rpm does not know of."""
import configparser
import fnmatch
import re
from pathlib import Path
from typing import List, Optional

SETTINGS = "/etc/dnf/plugins/versionlock.conf"


def read_lines() -> List[str]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(SETTINGS, encoding="utf-8")

    path = settings.get("main", "locklist", fallback="")
    if not path or not settings.getboolean("main", "enabled", fallback=True):
        return []
    if not Path(path).exists():
        return []
    return Path(path).read_text(encoding="utf-8", errors="replace").splitlines()


def forbids(name: str, version: Optional[str]) -> bool:
    """A line is NAME-EPOCH:VERSION-RELEASE.*, and one with a ! before it bans that version."""
    locks: List[bool] = []
    bans: List[bool] = []

    for line in read_lines():
        match = re.fullmatch(r"(!?)(?:\d+:)?(.+?)-(?:\d+:)?(\d[^-]*(?:-[^-]+)?)", line.strip())
        if match and fnmatch.fnmatchcase(name, match.group(2)):
            fits = version is not None and fnmatch.fnmatchcase(f"{version.split(':')[-1]}.*", f"{match.group(3)}*")
            (bans if match.group(1) else locks).append(fits)

    return any(bans) or (bool(locks) and not any(locks))
