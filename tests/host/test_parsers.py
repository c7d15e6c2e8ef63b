"""The fuzzers' corpus, and input past each limit."""
import time

import pytest

from lab.common import run, SOURCE, write
from lab.host import BUILD, Host, lockstepctl, NEW, OLD

CORPUS = SOURCE / "tests/fuzz/corpus"
TARGETS = sorted(path.name for path in CORPUS.iterdir())


def replay(target, folder, *files):
    return run(BUILD / "tests/fuzz/replay", *files, env={"FUZZ_TARGET": target, "FUZZ_FOLDER": str(folder)},
               check=False)


@pytest.mark.parametrize("target", TARGETS)
def test_the_corpus(target, tmp_path):
    done = replay(target, tmp_path, *(CORPUS / target).iterdir())
    assert (done.returncode, done.stderr) == (0, "")


def test_a_target_that_does_not_exist_fails(tmp_path):
    assert replay("none", tmp_path, __file__).returncode != 0


@pytest.mark.parametrize("text, says", [
    pytest.param("a: " + "[" * 100000, "nested", id="deep"),
    pytest.param("a: b\n" * (2 << 20), "too large", id="large"),
    pytest.param("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50)),
                 "it has no current-context", id="aliases that double"),
])
def test_a_kubeconfig_past_a_limit_is_refused_at_once(tmp_path, text, says):
    host, start = Host(tmp_path / "host").install(NEW).load(OLD), time.monotonic()
    done = lockstepctl("plan", "--root", host.root, "--kubeconfig", write(tmp_path / "kubeconfig", text))
    assert done.returncode == 4 and says in done.stdout and time.monotonic() - start < 20


def test_a_calendar_past_its_limit_is_refused(tmp_path):
    done = lockstepctl("config", write(tmp_path / "a.conf", "[Repair]\n" + "Window=Mon 1:00-2:00\n" * 1001))
    assert done.returncode == 2 and "a.conf:1002: Window= has to be at most 1000" in done.stderr
