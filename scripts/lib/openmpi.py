#!/usr/bin/env python3
"""Describes an Open MPI installation to meson, and makes the headers that it lacks.

    openmpi.py describe OMPI_INFO                       prints NAME=VALUE lines
    openmpi.py headers OMPI_INFO SOURCE FOLDER CPPFLAGS LDFLAGS   prints the include folders

The headers come from configuring a release of the same series. Nothing of it is compiled. The
installation's configure line is not replayed: it names another machine's folders, and leaves out
what configure found by itself. Only debugging and CUDA change the structures that we use.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SERIES = ("4.1", "5.0", "6.0")
LIBRARIES = ("hwloc", "event_core", "pmix")
# Open MPI 6 has most of libmpi in the first.
MPI_LIBRARIES = ("open_mpi", "mpi")
CONFIGURE_OPTIONS = (
    "--disable-dependency-tracking --disable-mpi-fortran --disable-oshmem --disable-io-romio"
    " --disable-sphinx --without-prrte --without-ucx --without-ofi --without-verbs"
    " --with-hwloc=external --with-libevent=external --with-pmix=internal"
).split()
INCLUDED = (".", "opal/include", "ompi/include", "orte/include")
BUNDLED_PMIX = "3rd-party/openpmix/include"


@dataclass(frozen=True)
class Installation:
    info: dict[str, str]

    @property
    def version(self) -> str:
        return self.info["ompi:version:full"]

    @property
    def series(self) -> str:
        return ".".join(self.version.split(".")[:2])

    def has(self, key: str) -> bool:
        return self.info.get(key) in ("yes", "true")

    def library(self, name: str) -> Path:
        return Path(self.info["path:libdir"], f"lib{name}.so")


def ask(ompi_info: str) -> Installation:
    quick = {**os.environ, "OMPI_MCA_mca_base_component_disable_dlopen": "1"}
    try:
        text = subprocess.check_output([ompi_info, "--all", "--parsable"], env=quick, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot run this Open MPI's ompi_info: {error}")
    info = dict(re.findall(r"^(.*):([^:\n]*)$", text, re.MULTILINE))
    return Installation(info)


def loaded_by(library: Path) -> dict[str, str]:
    """The file that the loader takes for each library that this one needs."""
    listing = subprocess.check_output(["ldd", library], text=True)
    return dict(re.findall(r"lib(\S+?)(?:-[\d.]+)?\.so\S* => (/.*) \(0x", listing))


def describe(host: Installation) -> None:
    if host.series not in SERIES:
        sys.exit(f"this is Open MPI {host.version}, and the component needs one of the series "
                 f"{', '.join(SERIES)}. Set PKG_CONFIG_PATH to choose another installation.")
    if not host.has("option:dlopen") or not host.library("open-pal").exists():
        sys.exit(f"the Open MPI in {host.info['path:prefix']} cannot load components. Build it "
                 "again without --disable-dlopen and --disable-shared.")
    libmpi = next(host.library(name) for name in MPI_LIBRARIES if host.library(name).exists())
    loaded = loaded_by(libmpi)
    print(f"series={host.series}")
    print(f"prefix={host.info['path:prefix']}")
    print(f"sysconfdir={host.info['path:sysconfdir']}")
    print(f"libmpi={'.'.join(libmpi.resolve().name.split('.')[:3])}")
    for name in LIBRARIES:
        print(f"{name}={os.path.realpath(loaded[name]) if name in loaded else ''}")


def unpack(source: Path, folder: Path) -> Path:
    if source.is_dir():
        return source
    tree = folder / "source"
    tree.mkdir()
    if subprocess.run(["tar", "-C", tree, "--strip-components=1", "-xf", source]).returncode != 0:
        sys.exit(f"cannot unpack {source}")
    return tree


def check_release(tree: Path, source: Path, host: Installation) -> None:
    wanted = f"Give the release tarball of any Open MPI {host.series}.x, or its unpacked folder."
    if not (tree / "opal").is_dir() or not (tree / "VERSION").exists():
        sys.exit(f"{source} is not Open MPI's source. {wanted}")
    numbers = dict(re.findall(r"^(\w+)=(\d+)$", (tree / "VERSION").read_text(), re.MULTILINE))
    series = f"{numbers.get('major')}.{numbers.get('minor')}"
    if series != host.series:
        sys.exit(f"{source} is Open MPI {series}, but {host.version} is installed. {wanted}")
    if not (tree / "configure").exists():
        sys.exit(f"{source} has no configure script, as in a git checkout. {wanted}")


def configure(tree: Path, build: Path, options: list[str], has_cuda: bool) -> None:
    build.mkdir()
    with open(build / "log", "w") as log:
        # Without --no-create, a thousand makefiles would be written too.
        for command in ([str(tree / "configure"), "--no-create", *options],
                        ["./config.status", "opal/include/opal_config.h", "ompi/include/mpi.h"]):
            if subprocess.run(command, cwd=build, stdout=log, stderr=log).returncode != 0:
                ending = "\n".join(Path(log.name).read_text().splitlines()[-8:])
                sys.exit(f"Open MPI's configure failed. {log.name} ends with:\n{ending}")
    # Configuring for CUDA would need the toolkit, of which the component uses nothing.
    if has_cuda:
        header = build / "opal/include/opal_config.h"
        header.write_text(re.sub(r"(#define OPAL_CUDA(_GDR)?_SUPPORT) 0", r"\1 1",
                                 header.read_text()))


def make_headers(host: Installation, source: Path, folder: Path, flags: list[str]) -> None:
    if not source.exists():
        sys.exit(f"there is no {source}")
    options = [*CONFIGURE_OPTIONS, *flags,
               "--enable-debug" if host.has("option:debug") else "--disable-debug"]
    has_cuda = host.has("mca:opal:base:param:opal_built_with_cuda_support:value")
    tree, build = source if source.is_dir() else folder / "source", folder / "build"

    stamp = folder / "made-from"
    inputs = repr((str(source), source.stat().st_mtime, host.series, options, has_cuda))
    if not stamp.exists() or stamp.read_text() != inputs:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        check_release(unpack(source, folder), source, host)
        configure(tree, build, options, has_cuda)
        stamp.write_text(inputs)
    for name in (*INCLUDED, BUNDLED_PMIX):
        for top in (build, tree):
            if (top / name).is_dir():
                print(top / name)


def main() -> None:
    if len(sys.argv) == 3 and sys.argv[1] == "describe":
        describe(ask(sys.argv[2]))
    elif len(sys.argv) == 7 and sys.argv[1] == "headers":
        ompi_info, source, folder, cppflags, ldflags = sys.argv[2:]
        make_headers(ask(ompi_info), Path(source), Path(folder),
                     [f"CPPFLAGS={cppflags}", f"LDFLAGS={ldflags}"])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
