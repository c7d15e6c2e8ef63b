"""Turns a request into a transaction of dnf."""
import functools
from typing import Dict, List, Set, Tuple

from dnf_library import Jobs, Library, Package, Transaction
from protocol import Change, Failure, Message, pins_of, Wish, wishes_of
from rpm_versions import compare

by_version = functools.cmp_to_key(compare)


def pairs(packages: List[Package]) -> Set[Tuple[str, str]]:
    return {(package.name, package.version) for package in packages}


def with_version(packages: List[Package], wish: Wish) -> List[Package]:
    return [package for package in packages if package.version == wish.version]


class Plan:
    def __init__(self, library: Library, request: Message) -> None:
        self.library = library
        self.request = request
        self.jobs = Jobs(install=[], upgrade=[], remove=[])
        self.predecessors: Dict[str, str] = {}

        self.hide_unpinned(pins_of(request))
        for wish in wishes_of(request):
            self.mark(wish)

        # A request that was made from changes names every removal.
        if request["changes"]:
            library.keep_old_kernels()

        self.transaction = self.resolve()
        self.spare_kernels()

    def hide_unpinned(self, pins: Dict[str, str]) -> None:
        # One transaction can bring two versions of a kernel's package, so every change counts as a pin.
        allowed = {(change["name"], change["to"]) for change in self.request["changes"]} | set(pins.items())

        available = self.library.available(list(pins))
        self.library.hide([package for package in available if (package.name, package.version) not in allowed])

    def mark_version(self, wish: Wish) -> None:
        if with_version(self.library.installed([wish.name]), wish):
            return

        offered = with_version(self.library.available([wish.name]), wish)
        if not offered:
            raise Failure(f"{wish.name} {wish.version} is not on offer")

        # Once for each architecture that is installed.
        architectures = sorted({each.architecture for each in self.library.installed([wish.replaces or wish.name])})
        matching = [[each for each in offered if each.architecture == wanted] for wanted in architectures]
        self.jobs.install.extend(list(filter(None, matching)) or [offered])

    def mark_newest(self, wish: Wish) -> None:
        security_only = self.request["security_only"]
        versions = [package.version for package in self.library.upgrades([wish.name], security_only)]

        if versions and not wish.optional:
            self.mark_version(wish._replace(version=max(versions, key=by_version)))
        elif versions or not security_only:
            self.jobs.upgrade.append(wish.name)

    def mark(self, wish: Wish) -> None:
        installed = self.library.installed([wish.name])

        if wish.remove:
            self.jobs.remove.extend(with_version(installed, wish))
        elif wish.version:
            self.mark_version(wish)
        elif installed:
            self.mark_newest(wish)

        if wish.replaces and wish.version:
            self.predecessors[wish.name] = wish.replaces
            self.jobs.remove.extend(self.library.installed([wish.replaces]))

    def resolve(self) -> Transaction:
        try:
            return self.library.resolve(self.jobs, allow_erasing=False)
        except Failure as failure:
            if self.request["changes"]:
                raise
            return self.resolve_without_old_modules(failure)

    def resolve_without_old_modules(self, failure: Failure) -> Transaction:
        """A precompiled module has the driver's version in its name, so no upgrade replaces it."""
        try:
            transaction = self.library.resolve(self.jobs, allow_erasing=True)
        except Failure:
            raise failure

        others = pairs(transaction.removed) - pairs(self.library.install_only())
        if not all(name.startswith("kmod-nvidia-") for name, _ in others):
            raise failure
        return transaction

    def spare_kernels(self) -> None:
        """dnf makes room for a new kernel by removing the oldest, which may be the way back."""
        kernels = pairs(self.library.install_only())
        leaving = [each for each in self.transaction.removed if (each.name, each.version) in kernels]
        unneeded = [each for each in leaving if f"{each.name}={each.version}" not in self.request["keep"]]
        if len(unneeded) == len(leaving):
            return

        self.library.keep_old_kernels()
        self.jobs.remove.extend(unneeded)
        self.transaction = self.library.resolve(self.jobs, allow_erasing=True)

    def changes(self) -> List[Change]:
        old = {each.name: each.version for each in self.transaction.replaced}
        gone = self.transaction.removed + self.transaction.obsoleted

        changes = [Change(each.name, old.get(each.name), each.version) for each in self.transaction.incoming]
        return changes + [Change(each.name, each.version, None) for each in gone if old.get(each.name) != each.version]

    def requests(self) -> List[str]:
        """What leads to these changes again. New dependencies are left out, so that dnf marks them as such."""
        requests = [f"-{each.name}={each.version}" for each in self.transaction.removed]

        for package in self.transaction.incoming:
            request = f"{package.name}={package.version}"
            if package.name in self.predecessors:
                requests.append(f"{self.predecessors[package.name]}>{request}")
            elif self.library.installed([package.name]) or self.library.obsoletes_installed(package):
                requests.append(request)
        return requests
