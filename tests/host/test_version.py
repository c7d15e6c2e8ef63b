"""tools/version in real clones and tarballs, judged by dpkg and rpm."""
import os
import re
import shutil

import pytest

from lab.common import run, SOURCE
from lab.host import BUILD, lockstepctl

FILES = ["tools/version", "configure.ac", ".revision", ".gitattributes"]
NOON = 1800000000


def git(folder, *arguments, time=NOON):
    environment = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": f"{time} +0000"}
    return run("git", "-C", folder, "-c", "user.name=lab", "-c", "user.email=lab@gpu-lockstep.example", *arguments,
               env=environment).stdout.strip()


def version(folder, what="package"):
    return run(folder / "tools/version", what).stdout.strip()


def commit(folder, time):
    git(folder, "commit", "--allow-empty", "-m", "change", time=time)
    return version(folder)


def assert_rising(*versions):
    for lower, higher in zip(versions, versions[1:]):
        run("dpkg", "--compare-versions", lower, "lt", higher)
        assert run("rpm", "--eval", f'%{{lua: print(rpm.vercmp("{lower}", "{higher}"))}}').stdout.strip() == "-1"


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "clone/tools").mkdir(parents=True)
    for name in FILES:
        shutil.copy(SOURCE / name, folder.parent / name)
    # The sources under test may have come from git archive.
    (folder.parent / ".revision").write_text("$Format:%ct 0 %H$\n")
    git(folder.parent, "init")
    git(folder.parent, "add", ".")
    commit(folder.parent, NOON)
    return folder.parent


def test_each_commit_is_higher_even_in_the_same_second_or_by_a_slow_clock(clone):
    assert_rising("0.1.0", version(clone), *(commit(clone, time) for time in [NOON + 1] * 10 + [NOON - 60, NOON + 2]))


def test_a_shallow_clone_is_higher_than_an_earlier_full_one(clone, tmp_path):
    earlier = commit(clone, NOON + 1)
    commit(clone, NOON + 2)
    git(tmp_path, "clone", "--depth=1", f"file://{clone}", "shallow")

    assert_rising(earlier, version(tmp_path / "shallow"), commit(clone, NOON + 3))


def test_an_archive_knows_its_commit_inside_another_repository(clone):
    earlier = version(clone)
    commit(clone, NOON + 1)
    archived = git(clone, "rev-parse", "HEAD")
    git(clone, "archive", "--prefix=unpacked/", "--output=archive.tar", "HEAD")
    run("tar", "-C", clone, "-xf", clone / "archive.tar")
    later = commit(clone, NOON + 2)

    assert version(clone / "unpacked", "commit") == archived
    assert_rising(earlier, version(clone / "unpacked"), later)


def test_changed_or_unknown_sources_are_not_taken_for_a_commit(clone):
    head = git(clone, "rev-parse", "--short=12", "HEAD")
    assert version(clone, "commit") == head
    (clone / ".gitattributes").write_text("")
    assert version(clone, "commit") == f"{head}-dirty"

    known = version(clone)
    shutil.rmtree(clone / ".git")
    assert version(clone, "commit") == "unknown"
    assert_rising("0.1.0", version(clone), known)


def test_both_programs_name_the_release_and_the_commit():
    line = lockstepctl("--version").stdout
    release = version(SOURCE).partition("+")[0]
    assert re.fullmatch(rf"gpu-lockstep {re.escape(release)} \(commit ([0-9a-f]{{12,}}(-dirty)?|unknown)\)\n", line)
    assert run(BUILD / "gpu-lockstepd", "--version").stdout == line
    assert f"\n## {release}\n" in (SOURCE / "CHANGELOG.md").read_text()
