"""What the gate needs of dnf 4's library, or of dnf 5's."""
from abc import ABC, abstractmethod
from typing import Any, Dict, List, NamedTuple

from protocol import Failure, Message

ALL = ["*"]


class Package(NamedTuple):
    name: str
    version: str  # [EPOCH:]VERSION-RELEASE
    architecture: str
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
    """It shows the packages as dnf-automatic would see them without the gate. Names are given as globs."""

    @abstractmethod
    def __init__(self, request: Message, refresh: bool) -> None:
        """Unless it is to refresh them, the lists stay as they were in the survey."""

    @abstractmethod
    def close(self) -> None:
        """Gives up its locks."""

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
    def install_only(self) -> List[Package]:
        """The installed packages that get new versions beside them, as kernels do."""

    @abstractmethod
    def obsoletes_installed(self, package: Package) -> bool:
        """Whether it takes the place of an installed package."""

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
    def resolve_all_upgrades(self, security_only: bool) -> None:
        """As dnf-automatic does."""

    @abstractmethod
    def fetch(self) -> List[str]:
        """Downloads the packages, checks their signatures, and returns their paths in the cache."""

    @abstractmethod
    def commit(self, marker: str) -> None:
        """Only an InstallFailure means that packages may be half changed."""
