"""Prints one instruction count. scripts/count builds, then runs this."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import hostcost
from launch import Launcher
from transports import TRANSPORTS, BenchError

SHOWN_STATS = "post transport inline ring_sends shared_receives private_receives acks".split()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/count",
        description="Count the instructions of one send and one receive on the real libmlx5.",
    )
    add = parser.add_argument
    add("transport", nargs="?", default="verbs", choices=TRANSPORTS, help="default: verbs")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--prefix", type=Path, help=argparse.SUPPRESS)
    add("--newest", action="store_true", help="under conda-forge's Open MPI 5.0, with its UCX")
    add("--bytes", type=int, default=8, help="default: 8")
    add("--pattern", choices=hostcost.RANKS, default="blocking", help="see test/bench/hostcost.c")
    add("--threads", action="store_true", help="with MPI_THREAD_MULTIPLE")
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    add("--plain", action="store_true", help="on softib's own verbs, whose work is left out")
    add("--profile", action="store_true", help="also print each function's share")
    add("--keep", type=Path, metavar="FILE", help="keep rank 0's profile, for callgrind_annotate")
    return parser.parse_args()


def print_profile(cost: hostcost.Cost) -> None:
    for (library, function), count in cost.profile.by_function.most_common():
        if count >= hostcost.ROUNDS / 2:
            print(f"{count / hostcost.ROUNDS:8.1f}  {library.split('.')[0]:18} {function}")


def main() -> int:
    arguments = parse_arguments()
    provider = "" if arguments.plain else "mlx5"
    launcher = Launcher(arguments.build, prefix=arguments.prefix, provider=provider)
    transport = TRANSPORTS[arguments.transport]
    if arguments.mca:
        # The parameters may choose another path. The stats that are printed show which.
        transport = replace(transport, has_rings=None, qp_type="", post="")
    for name, value in arguments.mca:
        transport = transport.with_options(f"--mca {name} {value}")
    try:
        case = (arguments.pattern, arguments.bytes)
        [cost] = hostcost.measure(launcher, transport, [case], arguments.threads, arguments.keep)
    except BenchError as error:
        sys.exit(f"count: {error}")

    if arguments.profile:
        print_profile(cost)
    print(", ".join(f"{name.split('.')[0]} {share:.1f}" for name, share in cost.by_library.items()))
    shown = [f"{word}={cost.stats[word]}" for word in SHOWN_STATS if word in cost.stats]
    print(*shown, f"waits={cost.waits:g}")
    print(f"own {cost.own:.1f}, with the provider {cost.with_provider:.1f}, all {cost.total:.1f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
