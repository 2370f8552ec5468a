#!/usr/bin/env python3
"""hostcost.py BUILD [SOURCE]: fails if a small message costs the component too many instructions.

SOURCE is for a BUILD that has assertions. What users install is then built inside it, and measured.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from callgrind import read_profile
from launch import VERBS, BenchError, Launcher, Transport

# For one 8-byte send and one receive, in the component's own code.
INSTRUCTION_LIMIT = 250

ROUNDS = 4000
DEVICE_LIBRARY = "softib"
# Work that comes with time and not with messages: it runs every 4 ms.
# callgrind slows a job some fifty times, which would swell its share as much, and unrepeatably.
PERIODIC = ("async_run", "transport_tick")


@dataclass(frozen=True)
class Cost:
    """Of one send and one receive, or of one idle progress call."""

    own: float
    total: float  # all but the device's
    by_library: dict[str, float]


def measure(
    launcher: Launcher, transport: Transport, what: str, left_out: tuple[str, ...] = PERIODIC
) -> Cost:
    """`what` is a number of bytes, or "idle"."""
    with tempfile.TemporaryDirectory() as folder:
        launcher.job(
            transport,
            2,
            "valgrind",
            "--quiet",
            "--tool=callgrind",
            "--instr-atstart=no",
            "--collect-atstart=no",
            *(f"--toggle-collect={function}" for function in left_out),
            f"--callgrind-out-file={folder}/%q{{OMPI_COMM_WORLD_RANK}}",
            launcher.program("bench/hostcost"),
            what,
            str(ROUNDS),
        )
        instructions = read_profile(Path(folder, "0"), DEVICE_LIBRARY)

    shares = {name: count / ROUNDS for name, count in instructions.by_library.most_common()}
    own = sum(share for name, share in shares.items() if name.startswith(transport.libraries))
    if own < 1:
        raise BenchError(f"{transport.name} ran no code of its own: {shares}")
    return Cost(
        own,
        instructions.outside_device() / ROUNDS,
        {name: share for name, share in shares.items() if share >= 1},
    )


def build_without_assertions(build: Path, source: Path) -> Path:
    commands = [["ninja", "-C", str(build)]]
    if not (build / "build.ninja").exists():
        commands.insert(0, ["meson", "setup", "-Dtests=disabled", str(build), str(source)])
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"hostcost: {' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return build


def main() -> int:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    if len(sys.argv) == 3:
        build = build_without_assertions(build / "plain", Path(sys.argv[2]))
    try:
        cost = measure(Launcher(build), VERBS, "8")
    except BenchError as error:
        sys.exit(f"hostcost: {error}")
    print(", ".join(f"{name} {share:.0f}" for name, share in cost.by_library.items()))
    print(f"the component {cost.own:.0f}, of at most {INSTRUCTION_LIMIT}")
    print(f"all but the device {cost.total:.0f}")
    return 0 if cost.own <= INSTRUCTION_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
