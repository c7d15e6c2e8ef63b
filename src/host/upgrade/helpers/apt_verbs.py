"""The gate's questions to apt."""
import os
import shlex
import shutil
from typing import List, Tuple

import apt_pkg

from apt_archive import Archive, is_older, name_of
from apt_plan import dependencies, Plan
from protocol import (check_same, DRIVER_VERSION, encode_plan, Failure, has_name, InstallFailure, Locked, Message,
                      Verbs)


def open_archive(request: Message) -> Archive:
    apt_pkg.init()

    # The downloads have a folder of their own, out of reach of "apt clean" and with no need for apt's locks.
    apt_pkg.config.set("Dir::Cache::Archives", request["cache"])
    return Archive()


def encode_offer(archive: Archive, version: apt_pkg.Version, globs: List[str]) -> Message:
    names = {name_of(each.target_pkg) for alternatives in dependencies(version) for each in alternatives}
    return {
        "name": name_of(version.parent_pkg),
        "version": version.ver_str,
        "older": is_older(version),
        "automatic": archive.is_whitelisted(version.parent_pkg),
        "depends": sorted(name for name in names if has_name(name, globs)),
    }


def offers(request: Message) -> Message:
    archive = open_archive(request)
    found = []

    for package in archive.cache.packages:
        if not any(DRIVER_VERSION.search(version.ver_str) for version in package.version_list):
            continue
        if has_name(package.name, request["names"]):
            found += [encode_offer(archive, version, request["names"]) for version in archive.offers(package)]
    return {"offers": found}


def resolve(request: Message) -> Message:
    plan = Plan(open_archive(request), request)
    return encode_plan(plan.changes(), plan.requests())


def cached_path(version: apt_pkg.Version) -> str:
    """Where apt looks for a package before it downloads it."""
    parts = (version.parent_pkg.name, version.ver_str, version.arch)
    name = "_".join(apt_pkg.quote_string(part, "_:") for part in parts)
    return f"{apt_pkg.config.find_dir('Dir::Cache::Archives')}{name}.deb"


def fetch(archive: Archive) -> Tuple[apt_pkg.PackageManager, apt_pkg.Acquire]:
    os.makedirs(apt_pkg.config.find_dir("Dir::Cache::Archives") + "partial", exist_ok=True)

    sources = apt_pkg.SourceList()
    sources.read_main_list()
    fetcher = apt_pkg.Acquire()
    fetcher.get_lock(apt_pkg.config.find_dir("Dir::Cache::Archives"))
    manager = apt_pkg.PackageManager(archive.depcache)
    manager.get_archives(fetcher, sources, archive.records)

    for item in fetcher.items:
        if not item.is_trusted and not apt_pkg.config.find_b("APT::Get::AllowUnauthenticated"):
            raise Failure(f"{os.path.basename(item.destfile)} comes from a repository that is not signed")

    fetcher.run()
    for item in fetcher.items:
        if item.status != item.STAT_DONE or not item.complete:
            raise Failure(f'apt cannot fetch {os.path.basename(item.destfile)}, and says "{item.error_text}"')
    return manager, fetcher


def is_intact(archive: Archive, version: apt_pkg.Version, path: str) -> bool:
    archive.records.lookup(next(source for source in version.file_list if not source[0].not_source))
    return os.path.exists(path) and archive.records.hashes.verify_file(path)


def download(request: Message) -> Message:
    archive = open_archive(request)
    plan = Plan(archive, request)
    check_same(plan.changes(), request)
    versions = [version for version in map(plan.incoming, plan.changed) if version]

    # apt trusts a file in its cache if the size is right.
    for version in versions:
        path = cached_path(version)
        if os.path.exists(path) and not is_intact(archive, version, path):
            os.unlink(path)

    _, fetcher = fetch(archive)

    # apt leaves a package of a file: repository where it is, and that may be gone by the time of the install.
    for version in versions:
        path = cached_path(version)
        if not os.path.exists(path):
            local = (item.destfile for item in fetcher.items if item.filesize == version.size)
            shutil.copyfile(next(file for file in local if is_intact(archive, version, file)), path)
    return {"files": [cached_path(version) for version in versions]}


def check_unlocked() -> None:
    """apt reports a lock that is held like any other error."""
    for name in ("lock-frontend", "lock"):
        path = os.path.join(os.path.dirname(apt_pkg.config.find_file("Dir::State::status")), name)
        descriptor = apt_pkg.get_lock(path, False)
        if descriptor < 0:
            raise Locked(f"another program holds {path}")
        os.close(descriptor)


def run_dpkg(manager: apt_pkg.PackageManager, marker: str) -> None:
    apt_pkg.config.set("CommandLine::AsString", "gpu-lockstep")
    apt_pkg.config.set("Dpkg::Use-Pty", "false")
    apt_pkg.config.set("Dpkg::Options::", "--force-confdef")
    apt_pkg.config.set("Dpkg::Options::", "--force-confold")

    # By dpkg itself, since one of apt's hooks may still stop the install before anything has changed.
    apt_pkg.config.set("Dpkg::Options::", f"--pre-invoke=touch {shlex.quote(marker)}")

    # dpkg takes the inner lock itself.
    apt_pkg.pkgsystem_unlock_inner()
    try:
        result = manager.do_install()
    except apt_pkg.Error as error:
        raise InstallFailure(error)
    if result != manager.RESULT_COMPLETED:
        raise InstallFailure("dpkg did not complete the install")


def install(request: Message) -> Message:
    apt_pkg.init()
    check_unlocked()

    with apt_pkg.SystemLock():
        archive = open_archive(request)
        plan = Plan(archive, request)

        # Otherwise it is installed already, by a run that has left no result.
        if plan.changed:
            check_same(plan.changes(), request)
            manager, _ = fetch(archive)
            run_dpkg(manager, request["marker"])
    return {}


VERBS: Verbs = {"offers": offers, "resolve": resolve, "download": download, "install": install}
