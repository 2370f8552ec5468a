"""Measures the component beside openib, UCX and raw verbs. scripts/bench builds, then runs this."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import counts
import machine
import report
import timings
from launch import Launcher
from samples import Results
from stage import FOR_LEAN, NEWEST, Group, Sample, Stage, Stages, Task
from transports import TRANSPORTS, BenchError

GROUPS = counts.GROUPS | timings.GROUPS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure the component beside openib, UCX and raw verbs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--for-lean", type=Path, help=argparse.SUPPRESS)
    add("--repeats", type=int, default=5, help="of each timed run (default 5)")
    add("--minutes", type=float, help="start no repetition that would end later than this")
    add("--job-seconds", type=int, default=90, help="after which a job has hung (default 90)")
    add("--hosts", metavar="A,B", help="use these hosts' adapters, and not softib")
    add(
        "--newest-ucx",
        type=Path,
        metavar="PREFIX",
        help="an Open MPI 5.0 with UCX; by default conda-forge's, if micromamba is there",
    )
    add("--only", action="append", choices=TRANSPORTS, help="leave out the others")
    add("--output", type=Path, metavar="DIR", help="default: bench in the build")
    add("--publish", action="store_true", help="also rewrite the figures of the README and manual")
    add("--again", action="store_true", help="measure nothing, and use the results in the output")
    arguments = parser.parse_args()

    possible = [
        name
        for name, groups in GROUPS.items()
        if not (arguments.hosts and all(group.needs_softib for group in groups))
    ]
    for name in arguments.groups:
        if name not in possible:
            parser.error(f"'{name}' is not one of the groups that can run: {', '.join(possible)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.publish and arguments.hosts:
        parser.error("the manual's text is about softib, so --publish cannot go with --hosts")
    arguments.groups = arguments.groups or possible
    arguments.output = arguments.output or arguments.build / "bench"
    if arguments.again and not (arguments.output / "setup.json").exists():
        parser.error(f"there are no results in {arguments.output}")
    return arguments


def make_stages(arguments: argparse.Namespace) -> Stages:
    hosts = tuple(arguments.hosts.split(",")) if arguments.hosts else ()
    chosen = arguments.only or TRANSPORTS
    launcher = Launcher(arguments.build, hosts, job_seconds=arguments.job_seconds)
    build = arguments.build.with_name("bench-newest")

    def stage_in(folder: Path | None, prefix: str) -> Stage | None:
        if folder is None or hosts:
            return None
        return Stage(replace(launcher, build=build, prefix=folder.resolve()), chosen, prefix)

    newest = stage_in(arguments.newest_ucx, NEWEST)
    return Stages(Stage(launcher, chosen), newest, stage_in(arguments.for_lean, FOR_LEAN))


def attempt(task: Task) -> list[Sample] | None:
    try:
        return list(task())
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return None


def run_group(group: Group, stages: Stages, results: Results) -> int:
    """Returns how many of its tasks failed."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tasks = group.tasks(stages)
        outcomes = list(pool.map(attempt, tasks) if group.ignores_load else map(attempt, tasks))
    for samples in outcomes:
        for sample in samples or ():
            results.add(*sample)
    return outcomes.count(None)


def schedule(names: list[str], is_on_hosts: bool) -> list[tuple[str, Group]]:
    """Those that ignore the load become one group, which keeps every core busy."""
    named = [(n, g) for n in names for g in GROUPS[n] if not (is_on_hosts and g.needs_softib)]
    counted = [group for _, group in named if group.ignores_load]
    together = Group(
        lambda stages: (task for group in counted for task in group.tasks(stages)),
        most_repeats=1,
        ignores_load=True,
    )
    timed = [(name, group) for name, group in named if not group.ignores_load]
    return [("counts", together), *timed] if counted else timed


def measure(arguments: argparse.Namespace) -> tuple[Results, int]:
    """Also returns the number of failures."""
    start, stages = time.monotonic(), make_stages(arguments)
    results, failures = Results(setup=machine.describe(stages)), 0
    groups = schedule(arguments.groups, bool(arguments.hosts))
    seconds: dict[Group, float] = {}

    for repetition in range(1, arguments.repeats + 1):
        groups = [(n, g) for n, g in groups if repetition <= (g.most_repeats or repetition)]
        end = time.monotonic() - start + sum(seconds.get(group, 0) for _, group in groups)
        if not groups or (seconds and arguments.minutes and end > arguments.minutes * 60):
            break
        for name, group in groups:
            began = time.monotonic()
            failures += run_group(group, stages, results)
            seconds[group] = time.monotonic() - began
            print(f"{name}, run {repetition}: {seconds[group]:.0f} s", file=sys.stderr)
            results.setup["Repetitions"] = str(repetition)
            results.save(arguments.output)
    return results, failures


def main() -> int:
    arguments = parse_arguments()
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    results, failures = (Results.load(folder), 0) if arguments.again else measure(arguments)
    print(f"\n{report.write(results, folder)}\nThe results are in {folder}")
    if arguments.publish:
        report.publish(results)
    if failures:
        print(f"bench: {failures} measurements failed, as said above", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
