"""Packages and repositories as values. Each is built when a test first needs it."""
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

from .common import run, write
from .driver import index_debs

# A file's content, or the target of a link.
Files = dict[str, bytes | str]


def lay_out(tree: Path, files: Files) -> None:
    for name, content in files.items():
        (path := tree / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
            continue

        path.write_bytes(content)
        path.chmod(0o755 if "bin/" in name else 0o644)


def files_in(tree: Path) -> Files:
    return {str(path.relative_to(tree)): os.readlink(path) if path.is_symlink() else path.read_bytes()
            for path in sorted(tree.rglob("*")) if path.is_symlink() or path.is_file()}


class Deb(NamedTuple):
    name: str
    version: str
    source: str = ""
    fields: str = ""
    files: Files = {}
    scripts: dict[str, str] = {}
    maintainer: str = "lab <lab@gpu-lockstep.example>"

    def build(self, folder: Path) -> None:
        control = [f"Package: {self.name}", f"Version: {self.version}", "Architecture: amd64", "Installed-Size: 20",
                   f"Maintainer: {self.maintainer}", "Description: stand-in", *self.fields.strip().splitlines()]
        if self.source:
            control.append(f"Source: {self.source}")

        with tempfile.TemporaryDirectory() as work:
            lay_out(tree := Path(work, "tree"), self.files)
            write(tree / "DEBIAN/control", "".join(f"{line}\n" for line in control))
            write(tree / "DEBIAN/conffiles", "".join(f"/{name}\n" for name in self.files if name.startswith("etc/")))
            for script, text in self.scripts.items():
                write(tree / "DEBIAN" / script, f"#!/bin/sh\n{text}\n", 0o755)

            folder.mkdir(parents=True, exist_ok=True)
            run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, folder)


class Rpm(NamedTuple):
    name: str
    version: str  # [EPOCH:]VERSION-RELEASE
    source: str = ""
    fields: str = ""
    files: Files = {}
    scripts: str = ""
    vendor: str = ""
    ghosts: Sequence[str] = ()  # files that it lists, and that a script makes

    def spec(self, tree: Path) -> str:
        epoch, _, rest = self.version.rpartition(":")
        version, release = rest.split("-")
        source = self.source or self.name

        lines = [f"Name: {source}", f"Version: {version}", f"Release: {release}", "Summary: Stand-in",
                 "License: Apache-2.0"]
        if epoch:
            lines.append(f"Epoch: {epoch}")
        if self.vendor:
            lines.append(f"Vendor: {self.vendor}")

        # Only a subpackage can have another name than its source.
        if source != self.name:
            lines += ["%description", "Stand-in.", f"%package -n {self.name}", "Summary: Stand-in"]

        # A scratch host has no package of the shell, which every script requires.
        lines += ["AutoReqProv: no", "Provides: /bin/sh", self.fields, f"%description -n {self.name}", "Stand-in.",
                  "%install", f"mkdir -p {tree} %{{buildroot}}; cp -a {tree}/. %{{buildroot}}",
                  f"%files -n {self.name}", *(f"/{name}" for name in self.files),
                  *(f"%ghost %attr(644,root,root) /{name}" for name in self.ghosts),
                  re.sub(r"^%(pre|post)\w*", rf"\g<0> -n {self.name}", self.scripts, flags=re.M)]
        return "".join(f"{line}\n" for line in lines)

    def build(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as work:
            lay_out(tree := Path(work, "tree"), self.files)
            macros = [f"_topdir {work}/rpm", f"_dbpath {work}/rpm/db", f"_rpmdir {folder}", "__os_install_post %{nil}",
                      "_build_id_links none"]
            run("rpmbuild", "-bb", *(f"--define={macro}" for macro in macros),
                write(Path(work, "spec"), self.spec(tree)))


def fingerprint(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


class Repository(NamedTuple):
    packages: Sequence[Deb] | Sequence[Rpm]
    # The fields of apt's Release file.
    origin: str = "Lab"
    suite: str = "stable"
    label: str = "Lab"

    def without(self, *prefixes: str) -> "Repository":
        return self._replace(packages=[each for each in self.packages if not each.name.startswith(prefixes)])

    def fill(self, folder: Path, pool: Path) -> None:
        """Each package is built in the pool, once for all the repositories that have it."""
        folder.mkdir(parents=True)
        for package in self.packages:
            if not (built := pool / fingerprint(package)).exists():
                package.build(built)
            for file in built.rglob("*.*"):
                os.link(file, folder / file.name)

        if isinstance(self.packages[0], Rpm):
            run("createrepo_c", folder)
            return

        index_debs(folder, self.origin)
        write(folder / "Release", f"Suite: {self.suite}\nLabel: {self.label}\n{(folder / 'Release').read_text()}")

    def folder_in(self, lab: Path) -> str:
        name = fingerprint(self)
        if not (lab / name).exists():
            self.fill(lab / name, lab / "pool")
        return name
