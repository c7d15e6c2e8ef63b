"""The order of rpm's versions, which are written [EPOCH:]VERSION[-RELEASE]."""
import functools
import operator
from typing import Callable, Dict, Tuple

import rpm

RELATIONS: Dict[str, Callable[[int, int], bool]] = {
    "<": operator.lt, "<=": operator.le,
    "=": operator.eq, "==": operator.eq,
    "!=": operator.ne, "<>": operator.ne,
    ">=": operator.ge, ">": operator.gt,
}


def split(text: str) -> Tuple[str, str, str]:
    epoch, _, rest = text.rpartition(":")
    version, _, release = rest.partition("-")
    return epoch or "0", version, release


def compare(left: str, right: str) -> int:
    """Below zero if the left one is older. A version with no release is older than the same with any."""
    return int(rpm.labelCompare(split(left), split(right)))


by_version = functools.cmp_to_key(compare)


def holds(left: str, relation: str, right: str) -> bool:
    return RELATIONS[relation](compare(left, right), 0)
