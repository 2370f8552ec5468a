"""Counts the instructions inside MPI's calls, by running hostcost under callgrind."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from callgrind import Profile, read_profile
from launch import Launcher, parse_results
from transports import PROVIDER, BenchError, Transport, stats_lines

ROUNDS = 2048
MODEL = "softib"
CALLGRIND = "valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no".split()
RANKS = {"blocking": 2, "window": 2, "idle": 2, "behind": 3, "alone": 3}
# A rare wait, as for credit, is part of the cost. More would make the count one of waiting.
MOST_WAITS = 1 / 16

Cases = Sequence[tuple[str, int]]  # a pattern of hostcost.c, and its bytes


@dataclass(frozen=True)
class Cost:
    """Of one round, in rank 0."""

    profile: Profile
    transport: Transport
    stats: dict[str, str]
    waits: float  # progress calls that found nothing

    def inside(self, libraries: tuple[str, ...]) -> float:
        counts = self.profile.by_library.items()
        return sum(count for name, count in counts if name.startswith(libraries)) / ROUNDS

    @property
    def own(self) -> float:
        return self.inside(self.transport.libraries)

    @property
    def with_provider(self) -> float:
        """The transport and the provider, with their calls into libc, where their locks are."""
        libraries = self.transport.libraries + PROVIDER
        in_libc = sum(
            count
            for (caller, callee), count in self.profile.calls.items()
            if caller.startswith(libraries) and callee.startswith("libc.")
        )
        return self.inside(libraries) + in_libc / ROUNDS

    @property
    def total(self) -> float:
        return self.profile.outside(MODEL) / ROUNDS

    @property
    def by_library(self) -> dict[str, float]:
        counts = self.profile.by_library.most_common()
        return {name: count / ROUNDS for name, count in counts if count >= ROUNDS}


def check(cost: Cost) -> None:
    name = cost.transport.name
    if cost.own < 1:
        raise BenchError(f"{name} ran no code of its own: {cost.by_library}")
    if any(function.endswith("event_base_loop") for _, function in cost.profile.by_function):
        raise BenchError(f"timers ran during the count of {name}, which would vary with the load")
    if cost.waits > MOST_WAITS:
        raise BenchError(f"{name} had to wait {cost.waits} times in a round")
    in_rings, in_srq = (int(cost.stats.get(f"{way}_receives", 0)) for way in ("ring", "shared"))
    # The first messages come before there is a ring.
    if cost.transport.has_rings and in_srq > max(in_rings, ROUNDS) / 10:
        raise BenchError(f"only some messages of {name} came through a ring: {cost.stats}")


def command(launcher: Launcher, meter: str, level: str, rounds: int, cases: Cases) -> list[str]:
    words = [str(word) for case in cases for word in case]
    return [launcher.program("bench/hostcost"), meter, level, str(rounds), *words]


def measure(
    launcher: Launcher,
    transport: Transport,
    cases: Cases,
    threads: bool = False,
    keep_as: Path | None = None,
) -> list[Cost]:
    """Of each case, in one job. `keep_as` gets the last profile."""
    with tempfile.TemporaryDirectory() as folder:
        result = launcher.job(
            transport.with_options("--bind-to none --mca mpi_yield_when_idle 1"),
            RANKS[cases[0][0]],
            *CALLGRIND,
            f"--callgrind-out-file={folder}/%q{{OMPI_COMM_WORLD_RANK}}",
            *command(launcher, "count", "threads" if threads else "single", ROUNDS, cases),
        )
        files = [Path(folder, f"0.{number + 1}") for number in range(len(cases))]
        profiles = list(map(read_profile, files))
        if keep_as:
            shutil.copy(files[-1], keep_as)
    stats = {line["rank"]: line for line in stats_lines(result.stderr)}.get("0", {})
    waits = [value for name, value in parse_results(result.stdout) if name == "waits"]
    costs = [
        Cost(profile, transport, stats, wait) for profile, wait in zip(profiles, waits, strict=True)
    ]
    for cost in costs:
        check(cost)
    return costs
