"""Counts the instructions inside MPI's calls, by running hostcost under callgrind."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from callgrind import Profile, read_profile
from launch import Launcher, parse_results
from transports import PROVIDER, BenchError, Transport, stats_lines

ROUNDS = 2048
MODEL = "softib"
CALLGRIND = "valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no".split()
# Open MPI looks at its own events every 10 ms. hostcost holds the component's timers.
NO_EVENT_TICKS = "--mca mpi_event_tick_rate 2000000000"
RANKS = {"blocking": 2, "window": 2, "idle": 2, "behind": 3, "alone": 3}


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


def yielding(pattern: str) -> str:
    """lockstep.h needs the yields. The idle pattern waits for nothing, and must not count them."""
    return f"--mca mpi_yield_when_idle {int(pattern != 'idle')}"


def check(cost: Cost, pattern: str, size: int) -> None:
    name = cost.transport.name
    if cost.own < 1:
        raise BenchError(f"{name} ran no code of its own: {cost.by_library}")
    if any(function.endswith("event_base_loop") for _, function in cost.profile.by_function):
        raise BenchError(f"timers ran during the count of {name}, which would vary with the load")
    if cost.transport.has_rings and pattern == "blocking" and size <= 256:
        if int(cost.stats["ring_sends"]) < ROUNDS:
            raise BenchError(f"only some messages of {name} went through a ring: {cost.stats}")


def measure(
    launcher: Launcher,
    transport: Transport,
    pattern: str,
    size: int = 8,
    threads: bool = False,
    keep_as: Path | None = None,
) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        result = launcher.job(
            transport.with_options(f"{NO_EVENT_TICKS} --bind-to none {yielding(pattern)}"),
            RANKS[pattern],
            *CALLGRIND,
            f"--callgrind-out-file={folder}/%q{{OMPI_COMM_WORLD_RANK}}",
            launcher.program("bench/hostcost"),
            *(pattern, str(size), str(ROUNDS)),
            *(["threads"] if threads else []),
        )
        profile = read_profile(Path(folder, "0"))
        if keep_as:
            shutil.copy(Path(folder, "0"), keep_as)
    stats = {line["rank"]: line for line in stats_lines(result.stderr)}.get("0", {})
    cost = Cost(profile, transport, stats, dict(parse_results(result.stdout))["waits"])
    check(cost, pattern, size)
    return cost
