"""The gate's questions to dnf 4."""
import os
import shutil
from contextlib import contextmanager
from typing import Iterator

import dnf
import dnf.callback

from dnf5_locks import locked_names
from dnf_plan import Plan, upgrades
from dnf_ties import find_ties
from protocol import check_same, DRIVER_VERSION, encode_plan, Failure, InstallFailure, Message, Verbs

SIGNATURE_GOOD = 0
SIGNATURE_NEEDS_KEY = 1
EXPIRE_NEVER = -1


class AcceptKeys(dnf.callback.KeyImport):  # type: ignore
    """Those that a repository's own gpgkey= names, as dnf-automatic does."""

    def _confirm(self, *key: object) -> bool:
        return True


def configure(base: dnf.Base, request: Message) -> None:
    base.conf.read()
    base.conf.substitutions.update_from_etc(base.conf.installroot, base.conf.varsdir)

    for setting in request["settings"]:
        key, _, value = setting.partition("=")
        if hasattr(base.conf, key):
            base.conf.set_or_append_opt_value(key, value)

    # A cache of our own keeps the lists as they were in the survey.
    base.conf.cachedir = request["cache"]
    base.conf.keepcache = True
    base.conf.check_config_file_age = False
    base.conf.assumeyes = True
    base.conf.assumeno = False


@contextmanager
def open_base(request: Message, refresh: bool = False) -> Iterator[dnf.Base]:
    with dnf.Base() as base:
        configure(base, request)
        if request["log"] and hasattr(base, "setup_loggers"):
            base.setup_loggers()

        # This one only prints, and needs dnf's command line.
        base.init_plugins(disabled_glob=["show-leaves"])
        base.pre_configure_plugins()
        base.read_all_repos()
        base.configure_plugins()

        for repository in base.repos.iter_enabled():
            repository.metadata_expire = 0 if refresh else EXPIRE_NEVER
            repository._set_key_import(AcceptKeys())

        base.fill_sack()
        base.sack.add_excludes(base.sack.query().available().filter(name__glob=locked_names()))
        yield base


def offers(request: Message) -> Message:
    with open_base(request, refresh=True) as base:
        named = base.sack.query().filter(name__glob=request["names"])
        installed = {package.name: package for package in sorted(named.installed())}
        automatic = {(package.name, package.evr) for package in upgrades(base, request)}
        found = {}

        for package in sorted(named.available(), reverse=True):
            order = package.evr_cmp(installed[package.name]) if package.name in installed else None
            if order == 0 or not DRIVER_VERSION.search(package.evr):
                continue

            found[package.name, package.evr] = {
                "name": package.name,
                "version": package.evr,
                "older": order is not None and order < 0,
                "automatic": order is None or order < 0 or (package.name, package.evr) in automatic,
            }
        return {"offers": list(found.values()), "tied": find_ties(base, request["deferred"])}


def resolve(request: Message) -> Message:
    with open_base(request) as base:
        plan = Plan(base, request)
        return encode_plan(plan.changes(), plan.requests())


def check_signature(base: dnf.Base, package: dnf.package.Package) -> None:
    result, complaint = base.package_signature_check(package)
    if result == SIGNATURE_NEEDS_KEY:
        base.package_import_key(package, askcb=lambda *key: True)
    elif result != SIGNATURE_GOOD:
        raise Failure(f'dnf says "{complaint}"')


def fetch(base: dnf.Base) -> None:
    try:
        base.download_packages(list(base.transaction.install_set))
        for package in base.transaction.install_set:
            check_signature(base, package)
    except dnf.exceptions.Error as error:
        raise Failure(f'dnf says "{str(error).strip()}"')


def cached_path(package: dnf.package.Package, cache: str) -> str:
    """dnf leaves a package of a file: repository where it is. Whoever reads the downloads gets a copy."""
    path: str = package.localPkg()
    if path.startswith(cache + "/"):
        return path

    folder = os.path.join(cache, "local", "packages")
    os.makedirs(folder, exist_ok=True)
    return shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))


def download(request: Message) -> Message:
    with open_base(request) as base:
        check_same(Plan(base, request).changes(), request)
        fetch(base)
        return {"files": sorted(cached_path(package, request["cache"]) for package in base.transaction.install_set)}


def install(request: Message) -> Message:
    with open_base(request) as base:
        changes = Plan(base, request).changes()

        # It is installed already: the power went before the result of the last install was read.
        if not changes:
            return {}
        check_same(changes, request)
        fetch(base)

        # For dnf's history.
        base.args = ["gpu-lockstep"]
        try:
            base.do_transaction()
        except dnf.exceptions.Error as error:
            raise InstallFailure(error)
        return {}


def rehearse(request: Message) -> Message:
    """Resolves what dnf-automatic's next run would."""
    with open_base(request) as base:
        base.sack.add_excludes(base.sack.query().available().filter(name__glob=request["deferred"]))
        if not request["security_only"]:
            base.upgrade_all()
        elif upgrades(base, request):
            base.goal.upgrade(select=dnf.selector.Selector(base.sack).set(pkg=upgrades(base, request)))

        try:
            base.resolve()
        except dnf.exceptions.Error as error:
            raise Failure(f'dnf says "{" ".join(str(error).split())}"')
        return {}


VERBS: Verbs = {"offers": offers, "resolve": resolve, "download": download, "install": install, "rehearse": rehearse}
