#!/usr/bin/env python3
"""guard.py BUILD [SOURCE]: fails if an 8-byte send and receive cost too many instructions.

SOURCE is for a BUILD that has assertions. What users install is then built inside it, and measured.
"""

import subprocess
import sys
from pathlib import Path

import hostcost
from launch import Launcher
from transports import VERBS, BenchError

# What is counted, softib's provider, the transport, whether only its own code counts, the limit.
GUARDS = (("the component's own code, on plain verbs", "", VERBS, True, 250),)


def build_without_assertions(build: Path, source: Path) -> Path:
    commands = [["ninja", "-C", str(build)]]
    if not (build / "build.ninja").exists():
        commands.insert(0, ["meson", "setup", "-Dtests=disabled", str(build), str(source)])
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"guard: {' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return build


def main() -> int:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    if len(sys.argv) == 3:
        build = build_without_assertions(build / "plain", Path(sys.argv[2]))
    status = 0
    for name, provider, transport, is_own, limit in GUARDS:
        try:
            cost = hostcost.measure(Launcher(build, provider=provider), transport, "blocking")
        except BenchError as error:
            sys.exit(f"guard: {error}")
        count = cost.own if is_own else cost.total
        print(f"{name}: {count:.1f}, of at most {limit}")
        print("   ", ", ".join(f"{part} {share:.0f}" for part, share in cost.by_library.items()))
        status |= count > limit
    return status


if __name__ == "__main__":
    sys.exit(main())
