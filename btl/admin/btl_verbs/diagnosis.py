"""From the ranks' records to the answer: who waits for whom, and why."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

from . import text
from .live import IN_MPI, KILLED, OUTSIDE_MPI, STOPPED
from .records import Rank, Wait

# Shorter waits come and go in a healthy job.
WORTH_TELLING = 2.0
ABSENCES = {OUTSIDE_MPI: "has been outside MPI for {}",
            STOPPED: "is stopped, and was last in MPI {} ago",
            KILLED: "has ended without MPI_Finalize, and was last in MPI {} ago"}
URGENCY = ["killed", "stopped", "drained", "no-path", "outside-mpi", "unknown", "port-down", "idle"]


@dataclass
class Finding:
    cause: str
    job: int
    rank: Optional[int]  # that is waited for
    host: str
    waiting_ranks: list[int]
    seconds: float
    text: str


def group_by_job(ranks: list[Rank]) -> list[list[Rank]]:
    jobs = defaultdict(list)
    for rank in sorted(ranks, key=lambda rank: rank.rank):
        jobs[rank.uid, rank.job].append(rank)
    return sorted(jobs.values(), key=lambda job: job[0].started)


def is_over(job: list[Rank]) -> bool:
    return all(rank.state == KILLED for rank in job)


def long_waits(rank: Rank) -> list[Wait]:
    """A rank that is outside MPI waits for nothing, whatever its last record says."""
    return [wait for wait in rank.waits
            if wait.waited_seconds >= WORTH_TELLING and rank.state == IN_MPI]


def absence(rank: Rank) -> str:
    return ABSENCES[rank.state].format(text.duration(rank.age))


def has_no_port(rank: Optional[Rank]) -> bool:
    return rank is not None and all(rail.state == "down" for rail in rank.rails)


def explain(rank: Rank, wait: Wait, peer: Optional[Rank]) -> tuple[str, str]:
    """The cause, and the words that follow the peer's name."""
    is_absent = peer is not None and peer.state in ABSENCES
    also = f". Rank {peer.rank} {absence(peer)}" if peer and is_absent else ""
    for end in rank, peer:
        forced = [rail.port for rail in end.rails if rail.drain == "forced"] if end else []
        if end and forced and (wait.connection != "ready" or not is_absent):
            return "drained", f": {text.some(forced)} on {end.host} is drained by force{also}"
        if end and end.state == IN_MPI and has_no_port(end):
            return "no-path", f": no port of {end.host} works{also}"
    # An adapter answers for a rank that is absent, so only a death explains a lost connection.
    if peer and is_absent and (wait.connection != "lost" or peer.state == KILLED):
        return peer.state, f", which {absence(peer)}"
    if peer or wait.connection == "lost":
        ends = (f"from {wait.local_port} on {rank.host} to {wait.remote_port} on {wait.host}"
                if wait.local_port else f"from {rank.host} to {wait.host}")
        if peer and not is_absent:
            return "no-path", (f", which is in MPI: nothing gets through {ends}. Check the cables "
                               "and switches between them")
        return "no-path", f": the connection {ends} has failed, and no path answers{also}"
    return "unknown", f", which does not answer. Add {wait.host} to --hosts to see why"


def have(numbers: list[int]) -> str:
    return f"{text.ranks(numbers)} {'has' if len(set(numbers)) == 1 else 'have'}"


def known_waits(job: list[Rank], everyone: dict[tuple[int, int, int], Rank]) -> Iterator[Finding]:
    groups = defaultdict(list)
    for rank in job:
        for wait in long_waits(rank):
            cause, words = explain(rank, wait, everyone.get((rank.uid, wait.job, wait.rank)))
            # A broken path is one finding for its two hosts, however many ranks it holds up.
            key = (frozenset((rank.host, wait.host)) if cause in ("no-path", "drained")
                   else (wait.job, wait.rank))
            groups[cause, key].append((rank, wait, words))
    for (cause, _), group in groups.items():
        first, wait, words = max(group, key=lambda each: each[1].waited_seconds)
        waiting = sorted({rank.rank for rank, _, _ in group})
        others = [number for number in waiting if number != first.rank]
        yield Finding(
            cause, first.job, wait.rank, wait.host, waiting, wait.waited_seconds,
            text.sentence(f"rank {first.rank} has waited {text.duration(wait.waited_seconds)} for "
                          f"rank {wait.rank} on {wait.host}{words}")
            + (" " + text.sentence(f"{have(others)} the same trouble") if others else ""))


def likely_waits(job: list[Rank], named: set[Optional[int]]) -> Iterator[Finding]:
    """The transport does not see whom a receive is posted for. An absent rank is the likely one."""
    idle = [rank for rank in job if rank.state == IN_MPI and rank.idle >= WORTH_TELLING]
    numbers, seconds = [rank.rank for rank in idle], min((rank.idle for rank in idle), default=0)
    lead = f"{have(numbers)} been in MPI with no traffic for {text.duration(seconds)}"
    for state in ABSENCES:
        absent = [rank for rank in job if rank.state == state and rank.rank not in named]
        if not absent or (state == OUTSIDE_MPI and (named or not idle)):
            continue
        first = max(absent, key=lambda rank: rank.age)
        others = [rank.rank for rank in absent if rank is not first]
        words = (f"{lead}, probably waiting for {first}, which {absence(first)}" if idle
                 else f"{first} {absence(first)}")
        yield Finding(state, first.job, first.rank, first.host, numbers, seconds,
                      text.sentence(words) + (f" The same goes for {text.ranks(others)}."
                                              if others else ""))
    if len(idle) == len(job) and not named:
        hint = ("A rank on another host may be the cause: see --hosts" if len(job) < job[0].ranks
                else "Nothing is pending on the fabric: they use shared memory, or wait for "
                     "each other")
        yield Finding("idle", job[0].job, None, "", numbers, seconds,
                      f"{text.sentence(lead)} {hint}.")


def lost_ports(job: list[Rank]) -> Iterator[Finding]:
    """A port that the job never used may have no cable."""
    ports = {(rank.host, rail.port) for rank in job for rail in rank.rails
             if rank.state == IN_MPI and rail.state == "down" and rail.bytes and not rail.drain}
    for host, port in sorted(ports):
        yield Finding("port-down", job[0].job, None, host, [], 0, f"Port {port} on {host} is down.")


def diagnose(ranks: list[Rank]) -> list[Finding]:
    everyone = {(rank.uid, rank.job, rank.rank): rank for rank in ranks}
    findings: list[Finding] = []
    for job in group_by_job(ranks):
        if not is_over(job):
            known = list(known_waits(job, everyone))
            findings += [*known, *likely_waits(job, {each.rank for each in known}),
                         *lost_ports(job)]
    return sorted(findings, key=lambda finding: (URGENCY.index(finding.cause), -finding.seconds))
