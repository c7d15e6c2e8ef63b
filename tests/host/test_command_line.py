import json
import os
import re

import pytest
import yaml

from lab.common import SOURCE
from lab.host import lockstepctl


@pytest.mark.parametrize("arguments, says", [
    ("frobnicate", 'no command "frobnicate"'), ("check --frob", "--help"), ("check now", "no arguments"),
    ("repair --root /", "does not take --root"), ("check --root /nowhere", "/nowhere"), ("report", "one argument"),
    ("plan --remedy load", "reload or reboot"), ("pause --for soon", "time span"),
])
def test_wrong_usage(arguments, says):
    done = lockstepctl(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and says in done.stderr


def test_help_fits_a_terminal():
    assert 20 < max(map(len, lockstepctl("--help").stdout.splitlines())) <= 80


def test_status_without_a_bus_points_to_check(tmp_path):
    done = lockstepctl(env={**os.environ, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={tmp_path}/none"})
    assert done.returncode == 1 and "lockstepctl check works without it" in done.stderr


def test_manifest_is_the_same_in_yaml_and_json():
    manifest = yaml.safe_load(lockstepctl("manifest").stdout)
    assert manifest == json.loads(lockstepctl("manifest", "--json").stdout)
    assert "paused" not in manifest["items"][0]["data"]


@pytest.mark.parametrize("sources, pattern, page", [
    ("findings.c", r'add\(w,\s*"([a-z-]+)"', "findings.md"),
    ("p*.[ch]", r'(?:plan_block\([^"]*?plan,|POD_(?:BLOCK|WAIT),|define BLOCKER_\w+)\s*"([a-z-]+)"', "blockers.md"),
])
def test_the_manual_has_an_entry_for_every_code(sources, pattern, page):
    text = "".join(path.read_text() for path in (SOURCE / "src/core").glob(sources))
    codes = set(re.findall(pattern, text))
    assert len(codes) > 15
    assert codes <= set(re.findall(r"^\| `([a-z-]+)` \|", (SOURCE / "docs" / page).read_text(), re.M))


def test_includes_follow_the_layers():
    below = {"base": "", "core": "base", "host": "core base", "kube": "core base", "store": "core base",
             "daemon": "host kube store core base", "ctl": "host kube store core base"}
    for path in SOURCE.glob("src/*/*.[ch]"):
        included = set(re.findall(r'#include "(\w+)/', path.read_text()))
        assert included <= {path.parent.name, *below[path.parent.name].split()}, path
