"""The gate's verbs on a host with dnf 4 or dnf 5.

The gate may take only what dnf-automatic would take without it. Library is what this module needs of either version,
and dnf4_library.py and dnf5_library.py fill it in. The library itself reads dnf-automatic's settings, and applies the
exclusions, the module streams and the versionlock. Plan turns a request into a transaction. "resolve", "download" and
"install" each make that plan anew, and the last two refuse to go on if it differs from the survey's.

The driver's packages differ in two things. They keep to the vendors of the installed ones. And if their repositories
publish no advisories, as NVIDIA's does not, upgrade_type=security does not hold them back.
"""
import re
import tempfile
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Set, Tuple, Type

from protocol import (Change, check_same, DRIVER_VERSION, encode_plan, Failure, has_name, Message, ModulePackage,
                      pins_of, unknown_origin, Wish, wishes_of)
from rpm_versions import by_version, compare, split

ALL = ["*"]
AUTOMATIC_FILE = Path("/etc/dnf/automatic.conf")
GATE_BLOCK = re.compile(rb"^# Begin of gpu-lockstep's block.*?^# End of gpu-lockstep's block\.$", re.M | re.S)
MODULE_FILE = re.compile(r"/lib/modules/([^/]+)/(.+/)?nvidia\.ko")


class Package(NamedTuple):
    name: str
    version: str  # [EPOCH:]VERSION-RELEASE
    architecture: str
    vendor: str
    repository: str
    is_installed: bool
    handle: Any  # the library's own object


class Jobs(NamedTuple):
    install: List[List[Package]]  # one package of each list
    upgrade: List[str]  # these names go as far as resolves, or give way to a package that obsoletes them
    remove: List[Package]


class Transaction(NamedTuple):
    incoming: List[Package]
    replaced: List[Package]  # by another version of their name
    obsoleted: List[Package]
    removed: List[Package]


def complaint(text: object) -> Failure:
    return Failure(f'dnf says "{" ".join(str(text).split())}"')


class Library(ABC):
    """It shows the packages as dnf-automatic would see them. Names are given as globs."""

    security_only: bool  # dnf-automatic's upgrade_type

    @abstractmethod
    def __init__(self, request: Message, automatic_file: str, refresh: bool) -> None:
        """That file stands for AUTOMATIC_FILE. Without a refresh, the lists stay as they were in the survey."""

    def close(self) -> None:
        """Gives up what the library holds."""

    @abstractmethod
    def ignores_excludes(self) -> bool:
        """Whether disable_excludes switches off the excludepkgs of the main section."""

    @abstractmethod
    def installed(self, names: List[str]) -> List[Package]:
        """In no order."""

    @abstractmethod
    def available(self, names: List[str]) -> List[Package]:
        """One for each repository that has it."""

    @abstractmethod
    def upgrades(self, names: List[str], security_only: bool) -> List[Package]:
        """All versions that are newer than the installed one."""

    @abstractmethod
    def advised(self) -> List[Package]:
        """The available packages that an advisory of any type names."""

    @abstractmethod
    def install_only(self) -> List[Package]:
        """The installed packages that get new versions beside them, as kernels do."""

    @abstractmethod
    def obsoletes_installed(self, package: Package) -> bool:
        """Whether it takes the place of an installed package."""

    @abstractmethod
    def files(self, package: Package) -> List[str]:
        """With those that its scripts make, if it lists them."""

    @abstractmethod
    def requirements(self, package: Package) -> Dict[str, Any]:
        """The text of each, and the library's own object for it."""

    @abstractmethod
    def providers(self, requirement: Any) -> List[Package]:
        """Both installed and available ones."""

    @abstractmethod
    def hide(self, packages: List[Package]) -> None:
        """No transaction will install them."""

    @abstractmethod
    def keep_old_kernels(self) -> None:
        """No transaction will remove one to make room for another."""

    @abstractmethod
    def resolve(self, jobs: Jobs, allow_erasing: bool) -> Transaction:
        """The last transaction is the one to fetch and to commit."""

    @abstractmethod
    def resolve_all_upgrades(self) -> None:
        """As dnf-automatic does."""

    @abstractmethod
    def fetch(self) -> List[str]:
        """Downloads the packages, checks their signatures, and returns their paths in the cache."""

    @abstractmethod
    def commit(self, marker: str) -> None:
        """Only an InstallFailure means that packages may be half changed."""


def pairs(packages: List[Package]) -> Set[Tuple[str, str]]:
    return {(package.name, package.version) for package in packages}


def with_version(packages: List[Package], wish: Wish) -> List[Package]:
    return [package for package in packages if package.version == wish.version]


def of_driver(packages: List[Package]) -> List[Package]:
    return [package for package in packages if DRIVER_VERSION.search(package.version)]


def hide_other_vendors(library: Library, globs: List[str]) -> List[Package]:
    """Returns what it has hidden. The vendors of a repository that has an installed package count as that one's."""
    installed = of_driver(library.installed(globs))
    available = of_driver(library.available(globs))
    known = {(package.name, package.version, package.vendor) for package in installed}

    repositories = {each.repository for each in available if (each.name, each.version, each.vendor) in known}
    vendors = {package.vendor for package in installed}
    vendors |= {package.vendor for package in available if package.repository in repositories}

    hidden = [package for package in available if package.vendor not in vendors]
    library.hide(hidden)
    return hidden


def kernels_served(library: Library, package: Package) -> List[str]:
    """Its modules' own kernels. If it names the kernel's symbols that it uses, weak-modules also links it into each
    kernel that has them all."""
    found = [MODULE_FILE.search(path) for path in library.files(package)]
    kernels = {match.group(1) for match in found if match}

    symbols = [each for text, each in library.requirements(package).items() if text.startswith("kernel(")]
    if kernels and symbols:
        kernels |= set.intersection(*({each.version for each in library.providers(symbol)} for symbol in symbols))
    return sorted(kernels)


class Plan:
    """Turns a request into a transaction."""

    def __init__(self, library: Library, request: Message) -> None:
        self.library = library
        self.request = request
        self.jobs = Jobs(install=[], upgrade=[], remove=[])
        self.predecessors: Dict[str, str] = {}

        hide_other_vendors(library, request["names"])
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
        security_only = self.library.security_only
        versions = [package.version for package in self.library.upgrades([wish.name], security_only)]

        if versions and not wish.optional:
            self.mark_version(wish._replace(version=max(versions, key=by_version)))
        elif versions or not security_only:
            self.jobs.upgrade.append(wish.name)

    def mark(self, wish: Wish) -> None:
        installed = self.library.installed([wish.name])

        # dnf's automatic runs remove nothing for being unused.
        if wish.remove and wish.optional:
            return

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

    def modules(self) -> Iterator[ModulePackage]:
        globs = self.request["names"]
        incoming = [package for package in self.transaction.incoming if has_name(package.name, globs)]

        for package in self.library.installed(globs) + incoming:
            kernels = kernels_served(self.library, package)
            if kernels:
                yield ModulePackage(package.name, package.version, kernels)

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


class Tie(NamedTuple):
    """The package cannot move if all of the others are deferred."""
    name: str
    others: Set[str]


def names(packages: List[Package]) -> Set[str]:
    return {package.name for package in packages}


def newest_upgrades(library: Library) -> List[Package]:
    upgrades = sorted(library.upgrades(ALL, security_only=False), key=lambda package: by_version(package.version))
    return list({(package.name, package.architecture): package for package in upgrades}.values())


def follows(requirement: str, providers: List[Package]) -> bool:
    """Whether it asks for at least the version that is installed, so that the next release will ask for the next."""
    bound = requirement.partition(" >= ")[2]
    return any(split(provider.version)[1] == split(bound)[1] for provider in providers)


def installed_ties(library: Library, newest: List[Package]) -> Iterator[Tie]:
    replaced = names(newest) - names(library.install_only())
    coming = pairs(newest)

    for package in library.installed(ALL):
        for text, requirement in library.requirements(package).items():
            if " >= " not in text and " = " not in text:
                continue

            providers = library.providers(requirement)
            installed = [provider for provider in providers if provider.is_installed]

            # These show a tie before the release that would fail the run.
            if " = " in text or follows(text, installed):
                yield Tie(package.name, names(installed))

            # An upgrade would take away what the package needs.
            if " = " in text and names(installed) <= replaced and not pairs(providers) & coming:
                yield from (Tie(name, {package.name}) for name in names(installed))


def coming_ties(library: Library, newest: List[Package]) -> Iterator[Tie]:
    """Upgrades that need something which is not installed yet."""
    missing: Dict[str, Set[str]] = {}

    for package in newest:
        for text, requirement in library.requirements(package).items():
            if text not in missing:
                providers = library.providers(requirement)
                is_met = any(provider.is_installed for provider in providers)
                missing[text] = set() if is_met else names(providers)
            yield Tie(package.name, missing[text])


def find_ties(library: Library, globs: List[str]) -> List[str]:
    """Packages that cannot be upgraded while those are deferred. With best=True, one of them fails dnf's whole run."""
    newest = newest_upgrades(library)
    ties = [tie for tie in (*installed_ties(library, newest), *coming_ties(library, newest)) if tie.others]
    gated = names(library.installed(globs) + library.available(globs))
    deferred = set(gated)

    # A package that is tied is deferred too, which can tie further ones.
    while True:
        tied = {tie.name for tie in ties if tie.others <= deferred}
        if tied <= deferred:
            return sorted(deferred - gated)
        deferred |= tied


def require_origin(library: Library, anchors: List[str], hidden: List[Package]) -> None:
    """If only other vendors have the driver, it would stay as it is for ever."""
    for package in library.installed(anchors):
        newer = [each for each in hidden if each.name == package.name and compare(each.version, package.version) > 0]
        if newer and not library.available([package.name]):
            raise unknown_origin(package.name, newer[0].version, newer[0].repository)


def has_advisories(library: Library, packages: List[Package]) -> bool:
    """Whether any of their repositories publishes some."""
    repositories = {package.repository for package in packages}
    return any(package.repository in repositories for package in library.advised())


def offers(library: Library, request: Message) -> Message:
    if library.ignores_excludes():
        raise Failure("disable_excludes is set in dnf's configuration, so dnf-automatic ignores the gate")

    # dnf-automatic sees every vendor.
    tied = find_ties(library, request["deferred"])

    globs = request["names"]
    hidden = hide_other_vendors(library, globs)
    require_origin(library, request["anchors"], hidden)

    packages = of_driver(library.available(globs))
    installed = dict(sorted(pairs(library.installed(globs)), key=lambda pair: by_version(pair[1])))
    available = sorted(pairs(packages), key=lambda pair: (pair[0], by_version(pair[1])))
    automatic = pairs(library.upgrades(globs, library.security_only and has_advisories(library, packages)))
    found = []

    for name, version in reversed(available):
        relation = compare(version, installed[name]) if name in installed else None
        if relation == 0:
            continue

        found.append({
            "name": name,
            "version": version,
            "older": relation is not None and relation < 0,
            "automatic": relation is None or relation < 0 or (name, version) in automatic,
        })
    return {"offers": found, "tied": tied}


def resolve(library: Library, request: Message) -> Message:
    plan = Plan(library, request)
    return encode_plan(plan.changes(), plan.requests(), plan.modules())


def download(library: Library, request: Message) -> Message:
    check_same(Plan(library, request).changes(), request)
    return {"files": sorted(library.fetch())}


def install(library: Library, request: Message) -> Message:
    changes = Plan(library, request).changes()

    # It is installed already, by a run that has left no result.
    if not changes:
        return {}

    check_same(changes, request)
    library.fetch()
    library.commit(request["marker"])
    return {}


def rehearse(library: Library, request: Message) -> Message:
    library.resolve_all_upgrades()
    return {}


VERBS = {"offers": offers, "resolve": resolve, "download": download, "install": install, "rehearse": rehearse}


def answer(library_class: Type[Library], verb: str, request: Message) -> Message:
    settings = AUTOMATIC_FILE.read_bytes() if AUTOMATIC_FILE.exists() else b""

    # Only a rehearsal is to see the gate. Lines below the block are in its section.
    if verb != "rehearse":
        settings = GATE_BLOCK.sub(b"[base]", settings)

    # The libraries' parsers read only files.
    with tempfile.NamedTemporaryFile() as file:
        file.write(settings)
        file.flush()
        library = library_class(request, file.name, refresh=verb == "offers")

    with closing(library):
        return VERBS[verb](library, request)
