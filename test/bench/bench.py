"""Measures the component beside openib, UCX and raw verbs. scripts/bench builds, then runs this."""

import argparse
import sys
from pathlib import Path

import report
import targets
from launch import Launcher
from measures import GROUPS, NEED_SOFTIB, RUN_ONCE
from transports import OPENIB, UCX, VERBS, BenchError

TRANSPORTS = (VERBS, OPENIB, UCX)


def parse_arguments() -> argparse.Namespace:
    names = [transport.name for transport in TRANSPORTS]
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measure the component beside openib, UCX and raw verbs."
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--repeats", type=int, default=5, help="of each timed run (default 5)")
    parser.add_argument("--hosts", metavar="A,B", help="use these hosts' adapters, and not softib")
    parser.add_argument(
        "--newest-ucx",
        type=Path,
        metavar="PREFIX",
        help="also race the UCX in this Open MPI 5, which lies in the folder of the builds",
    )
    parser.add_argument("--only", action="append", choices=names, help="leave out the others")
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: bench in the build")
    arguments = parser.parse_args()

    possible = [name for name in GROUPS if not (arguments.hosts and name in NEED_SOFTIB)]
    for name in arguments.groups:
        if name not in possible:
            parser.error(f"'{name}' is not one of the groups that can run: {', '.join(possible)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    arguments.groups = arguments.groups or possible
    arguments.only = arguments.only or names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    hosts = arguments.hosts.split(",") if arguments.hosts else []
    launcher = Launcher(arguments.build, tuple(hosts))
    transports = [transport for transport in TRANSPORTS if transport.name in arguments.only]
    folder = arguments.output or arguments.build / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    samples: report.Samples = {}
    status = 0

    # The transports take turns within each repetition, so that a noisy minute hurts them alike.
    for repetition in range(arguments.repeats):
        transports = transports[-1:] + transports[:-1] if repetition else transports
        for group in arguments.groups:
            if repetition > 0 and group in RUN_ONCE:
                continue
            print(f"{group}, run {repetition + 1}", file=sys.stderr)
            try:
                # A group that fails gives no sample at all, so that the others stay in pairs.
                for transport, measure, value in list(GROUPS[group](launcher, transports)):
                    samples.setdefault(measure, {}).setdefault(transport, []).append(value)
            except BenchError as error:
                print(f"bench: {error}", file=sys.stderr)
                status = 1

    report.write(samples, folder)
    (folder / "targets.md").write_text(verdicts := targets.table(samples))
    print(f"\n{report.table(samples)}\n{verdicts}\nThe results are in {folder}")
    return status


if __name__ == "__main__":
    sys.exit(main())
