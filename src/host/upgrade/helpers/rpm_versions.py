"""The order of rpm's versions, which are written [EPOCH:]VERSION[-RELEASE]."""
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


def compare_part(left: str, right: str) -> int:
    if not left or not right:
        return bool(left) - bool(right)
    return int(rpm.labelCompare(("0", left, "0"), ("0", right, "0")))


def compare(left: str, right: str) -> int:
    """Below zero if the left one is older. A version with no release is older than the same with any."""
    orders = map(compare_part, split(left), split(right))
    return next((order for order in orders if order != 0), 0)


def holds(left: str, relation: str, right: str) -> bool:
    return RELATIONS[relation](compare(left, right), 0)
