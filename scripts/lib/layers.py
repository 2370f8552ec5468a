#!/usr/bin/env python3
"""layers.py BUILD: checks the product's includes, and its calls by nm, against scripts/layers."""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PRODUCT = ("async", "btl", "common")
# Each lies above the whole transport, sees only its public headers, and knows no other client.
CLIENTS = ("btl/mca", "btl/pingpong")
# Any layer of the transport may include the first. The second shows them, and is only for clients.
PUBLIC, INLINE = "btl/transport.h", "btl/transport_inline.h"
POSTING = "common/verbs/post.h"
MOST_IN_CYCLE = 6
MOST_IN_FOLDER = 16

Graph = dict[str, dict[str, str]]  # for each source, the sources that it calls, and one symbol each


def read_layers() -> list[str]:
    lines = (TOP / "scripts/layers").read_text().splitlines()
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


LAYERS = read_layers()


def folder_of(file: str) -> str:
    return str(Path(file).parent)


def client_of(file: str) -> str | None:
    return next((client for client in CLIENTS if file.startswith(client + "/")), None)


def in_transport(file: str) -> bool:
    return file.startswith("btl/") and not client_of(file)


def height(file: str) -> float:
    if file in (PUBLIC, INLINE):
        return LAYERS.index("async" if file == PUBLIC else "btl/engine") + 0.5
    return LAYERS.index(folder_of(file))


def points_up(source: str, target: str) -> bool:
    if client_of(target) and client_of(target) != client_of(source):
        return True
    return height(target) > height(source)


def check_includes(files: list[str]) -> Iterator[str]:
    for file in files:
        text = (TOP / file).read_text()
        for header in re.findall(r'^\s*#\s*include "(.*)"', text, re.MULTILINE):
            if header not in files:
                yield f"{file} includes {header}, which is no path of the product from its top"
            elif points_up(file, header):
                yield f"{file} includes {header}, which lies above it"
            elif client_of(file) and in_transport(header) and header not in (PUBLIC, INLINE):
                yield f"{file} includes {header}, which is not public"
        if client_of(file) != "btl/mca" and re.search(r"#\s*include <(opal|ompi|mpi)", text):
            yield f"{file} includes Open MPI"
        if file != POSTING and re.search(r"\bibv_(post_\w+|poll_cq)\s*\(", text):
            yield f"{file} posts or polls other than through {POSTING}"


def symbols(target: Path, *options: str) -> list[str]:
    listing = subprocess.run(["nm", "-j", *options, target], capture_output=True, check=True)
    return listing.stdout.decode().split()


def read_calls(build: Path, files: list[str]) -> Graph:
    objects = {}
    for command in json.loads((build / "compile_commands.json").read_text()):
        source = Path(command["directory"], command["file"]).resolve()
        if command["output"].startswith(PRODUCT) and str(source.relative_to(TOP)) in files:
            objects[str(source.relative_to(TOP))] = command["output"]
    if subprocess.run(["ninja", "--quiet", "-C", build, *objects.values()]).returncode != 0:
        sys.exit("layers: the product does not compile")

    homes: dict[str, list[str]] = {}
    for file, output in objects.items():
        for symbol in symbols(build / output, "--defined-only", "--extern-only"):
            homes.setdefault(symbol, []).append(file)
    return {
        file: {
            home: symbol
            for symbol in symbols(build / output, "--undefined-only")
            for home in homes.get(symbol, [])
            # The clients are never linked together, and may use the same name.
            if len(homes[symbol]) == 1 or client_of(home) == client_of(file)
        }
        for file, output in objects.items()
    }


def reachable(calls: Graph, start: str) -> set[str]:
    seen, todo = {start}, [start]
    while todo:
        fresh = calls[todo.pop()].keys() - seen
        seen |= fresh
        todo += fresh
    return seen


def check_calls(calls: Graph) -> Iterator[str]:
    for file, callees in calls.items():
        for callee, symbol in callees.items():
            if points_up(file, callee):
                yield f"{file} calls {symbol} in {callee}, which lies above it"

    reach = {file: reachable(calls, file) for file in calls}
    cycles = {frozenset(other for other in reach[file] if file in reach[other]) for file in calls}
    for cycle in cycles:
        if len({folder_of(file) for file in cycle}) > 1 or len(cycle) > MOST_IN_CYCLE:
            yield f"a cycle of calls is too wide: {' '.join(sorted(cycle))}"
    print(f"{len(calls)} sources; the largest cycle of calls has {max(map(len, cycles))}")


def check(build: Path) -> Iterator[str]:
    files = sorted(
        str(path.relative_to(TOP))
        for top in PRODUCT
        for path in (TOP / top).rglob("*.[ch]")
        if "openmpi5" not in path.parts  # stand-ins for Open MPI's own headers
    )
    unplaced = {folder_of(file) for file in files if file not in (PUBLIC, INLINE)} - set(LAYERS)
    if unplaced:
        yield f"scripts/layers lacks {' '.join(sorted(unplaced))}"
        return
    for folder, count in Counter(folder_of(file) for file in files if file.endswith(".c")).items():
        if count > MOST_IN_FOLDER:
            yield f"{folder} has {count} sources, of at most {MOST_IN_FOLDER}"
    yield from check_includes(files)
    yield from check_calls(read_calls(build, files))


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    problems = 0
    for problems, problem in enumerate(check(Path(sys.argv[1]).resolve()), 1):
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
