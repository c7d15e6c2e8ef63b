"""The Python helper has to be installed in full, and to run on Python 3.6, which RHEL 8 and SLES 15 have."""
import ast

import pytest

from lab.common import SOURCE

HELPERS = sorted((SOURCE / "src/host/upgrade/helpers").glob("*.py"))

NEWER_NAMES = {
    "__future__", "dataclasses", "Final", "Literal", "Protocol", "TypedDict", "cached_property", "nullcontext",
    "capture_output", "dirs_exist_ok", "is_relative_to", "isascii", "missing_ok", "readlink", "removeprefix",
    "removesuffix",
}
NEWER_GENERICS = {"dict", "frozenset", "list", "set", "tuple", "type"}


def newer_features(source):
    """Newer syntax is a SyntaxError."""
    for node in ast.walk(ast.parse(source, feature_version=(3, 6))):
        yield from NEWER_NAMES & {getattr(node, member, None) for member in ("attr", "arg", "name", "module")}

        if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) in NEWER_GENERICS:
            yield ast.unparse(node)

        for annotation in filter(None, (getattr(node, member, None) for member in ("annotation", "returns"))):
            yield from (ast.unparse(part) for part in ast.walk(annotation) if isinstance(part, ast.BinOp))


def test_every_module_is_installed():
    """The other tests run the modules where they lie."""
    listed = [word for word in (SOURCE / "src/host/upgrade/sources.mk").read_text().split() if word.endswith(".py")]
    assert [SOURCE / path for path in listed] == HELPERS


def test_the_helpers_use_nothing_newer():
    found = {path.name: list(newer_features(path.read_text())) for path in HELPERS}
    assert "main.py" in found and not any(found.values()), found


@pytest.mark.parametrize("source", [
    "names: list[str] = []",
    "def find() -> int | None: pass",
    "subprocess.run(argv, capture_output=True)",
    "from typing import Protocol",
])
def test_something_newer_is_found(source):
    assert list(newer_features(source))
