#!/usr/bin/env python3
"""guard.py BUILD [SOURCE]: fails if an 8-byte send and receive cost too many instructions.

SOURCE is for a BUILD that has assertions. What users install is then built inside it, and measured.
"""

import subprocess
import sys
from pathlib import Path

import targets
from counts import count
from launch import Launcher
from samples import Results
from stage import Stage
from transports import NO_RINGS, TRANSPORTS, VERBS, BenchError

# The target, whether it is counted on the real provider, and the transport.
GUARDS = (
    (targets.WITH_RINGS, True, VERBS),
    (targets.WITHOUT_RINGS, True, NO_RINGS),
    (targets.OWN_CODE, False, VERBS),
)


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
    plain = Stage(Launcher(build, job_seconds=240), TRANSPORTS)
    results, status = Results(), 0
    for target, is_on_connectx, transport in GUARDS:
        stage = plain.on_connectx() if is_on_connectx else plain
        try:
            for sample in count(stage, stage.expect(transport), {"8": ("blocking", 8)}):
                results.add(*sample)
                print(f"    {sample[1]} {sample[2]:.1f}")
        except BenchError as error:
            sys.exit(f"guard: {error}")
        figure, verdict = targets.judge(target, results)
        print(f"{target.name}: {figure}, of {target.bound} {target.limit}: {verdict}")
        status |= verdict != "met"
    return status


if __name__ == "__main__":
    sys.exit(main())
