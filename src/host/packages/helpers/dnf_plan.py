"""Turns a request into a transaction of dnf 4."""
from typing import Dict, List

import dnf
import dnf.transaction

from protocol import Change, Failure, Message, pins_of, Wish, wishes_of


def upgrades(base: dnf.Base, request: Message) -> dnf.query.Query:
    """The newer versions that dnf-automatic would take by itself."""
    query = base.sack.query().upgrades()
    if request["security_only"]:
        return query.filter(advisory_type="security")
    return query


class Plan:
    def __init__(self, base: dnf.Base, request: Message) -> None:
        self.base = base
        self.request = request
        self.wishes = wishes_of(request)
        self.installed = base.sack.query().installed().apply()
        self.replaced: Dict[str, str] = {}

        self.hide_unpinned(pins_of(request))

        # A request that was made from changes names every removal.
        if request["changes"]:
            base.sack.installonly_limit = 0

        try:
            self.resolve([], allow_erasing=False)
        except Failure:
            if request["changes"] or not self.resolves_without_old_modules():
                raise
        self.spare_kernels()

    def hide_unpinned(self, pins: Dict[str, str]) -> None:
        available = self.base.sack.query().available().filter(name=list(pins))

        # One transaction can bring two versions of a kernel's package, so every change counts as a pin.
        coming = {(change["name"], change["to"]) for change in self.request["changes"]}
        hidden = [each for each in available if each.evr != pins[each.name] and (each.name, each.evr) not in coming]
        self.base.sack.add_excludes(available.filter(pkg=hidden))

    def install(self, packages: List[dnf.package.Package]) -> None:
        """One of them."""
        selector = dnf.selector.Selector(self.base.sack)
        selector.set(pkg=packages)
        self.base.goal.install(select=selector, optional=False)

    def mark_version(self, wish: Wish) -> None:
        if self.installed.filter(name=wish.name, evr=wish.version):
            return

        offered = self.base.sack.query().available().filter(name=wish.name, evr=wish.version)
        if not offered:
            raise Failure(f"{wish.name} {wish.version} is not on offer")

        # Once for each architecture that is installed.
        architectures = {each.arch for each in self.installed.filter(name=wish.replaces or wish.name)}
        matching = [list(offered.filter(arch=architecture)) for architecture in sorted(architectures)]
        for packages in list(filter(None, matching)) or [list(offered)]:
            self.install(packages)

    def mark_newest(self, wish: Wish) -> None:
        newest = upgrades(self.base, self.request).filter(name=wish.name).latest()
        if newest and not wish.optional:
            self.mark_version(wish._replace(version=max(newest).evr))
        elif newest or not self.request["security_only"]:
            # This goes as far as resolves, and takes a package that obsoletes the installed one too.
            self.base.upgrade(wish.name)

    def mark(self, wish: Wish) -> None:
        if wish.remove:
            for package in self.installed.filter(name=wish.name, evr=wish.version):
                self.base.package_remove(package)
        elif wish.version:
            self.mark_version(wish)
        elif self.installed.filter(name=wish.name):
            self.mark_newest(wish)

        if wish.replaces and wish.version:
            self.replaced[wish.name] = wish.replaces
            for package in self.installed.filter(name=wish.replaces):
                self.base.package_remove(package)

    def resolve(self, removals: List[dnf.package.Package], allow_erasing: bool) -> None:
        self.base.reset(goal=True)
        self.base.conf.best = False
        for wish in self.wishes:
            self.mark(wish)
        for package in removals:
            self.base.package_remove(package)

        try:
            self.base.resolve(allow_erasing)
        except dnf.exceptions.Error as error:
            raise Failure(f'dnf says "{" ".join(str(error).split())}"')

    def packages(self, *actions: int) -> List[dnf.package.Package]:
        return [item.pkg for item in self.base.transaction if item.action in actions]

    def leaving_kernels(self) -> List[dnf.package.Package]:
        kernels = self.installed.filter(provides=self.base.conf.installonlypkgs)
        return [each for each in self.packages(dnf.transaction.PKG_REMOVE) if each in kernels]

    def resolves_without_old_modules(self) -> bool:
        """A precompiled module has the driver's version in its name, so no upgrade replaces it."""
        try:
            self.resolve([], allow_erasing=True)
        except Failure:
            return False

        removed = set(self.packages(dnf.transaction.PKG_REMOVE)) - set(self.leaving_kernels())
        return all(package.name.startswith("kmod-nvidia-") for package in removed)

    def spare_kernels(self) -> None:
        """dnf makes room for a new kernel by removing the oldest, which may be the way back."""
        leaving = self.leaving_kernels()
        unneeded = [each for each in leaving if f"{each.name}={each.evr}" not in self.request["keep"]]
        if unneeded == leaving:
            return

        self.base.sack.installonly_limit = 0
        self.resolve(unneeded, allow_erasing=True)

    def changes(self) -> List[Change]:
        actions = dnf.transaction
        old = {each.name: each.evr for each in self.packages(actions.PKG_UPGRADED, actions.PKG_DOWNGRADED)}
        gone = self.packages(actions.PKG_REMOVE, actions.PKG_OBSOLETED)

        changes = [Change(each.name, old.get(each.name), each.evr) for each in self.base.transaction.install_set]
        return changes + [Change(each.name, each.evr, None) for each in gone if old.get(each.name) != each.evr]

    def requests(self) -> List[str]:
        """What leads to these changes again. New dependencies are left out, so that dnf marks them as such."""
        requests = [f"-{each.name}={each.evr}" for each in self.packages(dnf.transaction.PKG_REMOVE)]

        for package in self.base.transaction.install_set:
            request = f"{package.name}={package.evr}"
            if package.name in self.replaced:
                requests.append(f"{self.replaced[package.name]}>{request}")
            elif self.installed.filter(name=package.name) or self.obsoletes_installed(package):
                requests.append(request)
        return requests

    def obsoletes_installed(self, package: dnf.package.Package) -> bool:
        return bool(self.base.sack.query().filter(pkg=[package]).filter(obsoletes=self.installed))
