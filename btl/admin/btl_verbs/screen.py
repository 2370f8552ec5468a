"""The live view for people."""

import pwd
from collections.abc import Iterator
from typing import Optional

from . import events, text
from .diagnosis import Finding, group_by_job, is_over, long_waits
from .live import IN_MPI, KILLED, OUTSIDE_MPI, View
from .records import Rail, Rank

MOST_FINDINGS, MOST_RANKS, MOST_WAITS, MOST_EVENTS = 6, 16, 8, 6
STATES = {IN_MPI: "in MPI", OUTSIDE_MPI: "outside MPI"}
CONNECTIONS = {"ready": "", "lost": " (lost)", "none": " (not yet made)"}


def user_name(uid: int) -> str:
    try:
        return text.escape(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return f"user {uid}"


def title(rank: Rank) -> str:
    batch = f", batch job {rank.batch_job}" if rank.batch_job else ""
    return f"Job {rank.job} ({rank.program}{batch})"


def rail_state(rail: Rail) -> str:
    return "draining" if rail.held_by else "drained" if rail.drain else rail.state


class Screen:
    def __init__(self, shows_all: bool, earlier: Optional[View]) -> None:
        self.shows_all = shows_all
        self.earlier = {(rank.host, rank.pid, rank.started): rank
                        for rank in (earlier.ranks if earlier else [])}

    def limit(self, most: int) -> Optional[int]:
        return None if self.shows_all else most

    def left_out(self, count: int, most: int) -> Iterator[str]:
        if count > most and not self.shows_all:
            yield f"  ({count - most} more: see --all)"

    def rate(self, rank: Rank, rail: Rail) -> str:
        before = self.earlier.get((rank.host, rank.pid, rank.started))
        if not before:
            return ""
        moved = rail.bytes - sum(each.bytes for each in before.rails if each.port == rail.port)
        return text.size(moved / (rank.time - before.time) if rank.time > before.time else 0) + "/s"

    def rank_table(self, job: list[Rank]) -> Iterator[str]:
        shown = sorted(job, key=lambda rank: (rank.state == IN_MPI, not long_waits(rank)))
        rows = [["rank", "host", "pid", "state", "progress", "port", "", "sent",
                 "rate" if self.earlier else ""]]
        for rank in sorted(shown[:self.limit(MOST_RANKS)], key=lambda rank: rank.rank):
            head = [str(rank.rank), rank.host, str(rank.pid), STATES.get(rank.state, rank.state),
                    "now" if rank.state == IN_MPI else f"{text.duration(rank.age)} ago"]
            for rail in rank.rails:
                rows.append([*head, rail.port, rail_state(rail), text.size(rail.bytes),
                             self.rate(rank, rail)])
                head = [""] * len(head)
        yield from text.table(rows, "><><<<<>>")
        yield from self.left_out(len(job), MOST_RANKS)

    def wait_table(self, job: list[Rank]) -> Iterator[str]:
        waits = sorted(((rank, wait) for rank in job for wait in long_waits(rank)),
                       key=lambda each: -each[1].waited_seconds)
        rows = [["rank", "peer", "for", "unacked", "queued", "RDMA", "path"]]
        for rank, wait in waits[:self.limit(MOST_WAITS)]:
            path = f"{wait.local_port} to {wait.remote_port}" if wait.local_port else "none"
            rows.append([str(rank.rank), str(wait.rank), text.duration(wait.waited_seconds),
                         str(wait.unacknowledged), str(wait.queued), str(wait.transfers),
                         path + CONNECTIONS.get(wait.connection, "")])
        if waits:
            yield from ["Waits:", *text.table(rows, ">>>>>><")]
        yield from self.left_out(len(waits), MOST_WAITS)

    def job(self, job: list[Rank]) -> Iterator[str]:
        owner = f"{title(job[0])} of {user_name(job[0].uid)}"
        if is_over(job) and not self.shows_all:
            yield text.fold(
                f"{owner} was killed: {text.ranks(rank.rank for rank in job)}, last in MPI "
                f"{text.duration(min(rank.age for rank in job))} ago.")
            return
        yield f"{owner}: {len(job)} of {text.count(job[0].ranks, 'rank')}"
        yield from self.rank_table(job)
        yield from self.wait_table(job)
        incidents = events.merge(job)
        if incidents:
            yield "Events:"
        yield from self.left_out(len(incidents), MOST_EVENTS)
        yield from map(events.describe, incidents[0 if self.shows_all else -MOST_EVENTS:])

    def lines(self, view: View, findings: list[Finding]) -> Iterator[str]:
        is_running = any(rank.state != KILLED for rank in view.ranks)
        yield from (text.fold(finding.text) for finding in findings[:self.limit(MOST_FINDINGS)])
        yield from self.left_out(len(findings), MOST_FINDINGS)
        if not findings:
            yield "No rank is waiting." if is_running else "No running rank was found."
        for job in group_by_job(view.ranks):
            yield ""
            yield from self.job(job)
