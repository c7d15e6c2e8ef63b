"""dnf 5's versionlock, which neither rpm nor dnf 4's library knows of."""
import re
from pathlib import Path
from typing import List

LOCKS = Path("/etc/dnf/versionlock.toml")


def locked_names() -> List[str]:
    """Globs. An entry's conditions are not weighed, so any entry for a name counts as a hold."""
    lines = LOCKS.read_text().splitlines() if LOCKS.exists() else []
    matches = (re.match(r"""\s*name\s*=\s*["'](.+?)["']""", line) for line in lines)
    return [match.group(1) for match in matches if match]
