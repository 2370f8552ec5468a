"""--summary: what the files in a job's btl_verbs_keep_dir say."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Optional

from . import events, records, text
from .cli import Failure
from .diagnosis import WORTH_TELLING
from .records import Rank, Unreadable
from .screen import title

SCREEN_LINES, MOST_NOTES, MOST_JOBS = 23, 5, 3
ENDINGS = {"finished": "finished", "finalizing": "were in MPI_Finalize", "gave-up": "gave up"}
UNFINISHED = "were killed or still run"
LEVELS = {"pinned", "queue_pairs", "pinned_peak"}  # whose sum over the ranks means nothing
FAULTS = "repairs", "migrations", "dropped"


def read_folder(folder: str) -> tuple[list[Rank], list[str]]:
    ranks, problems = [], []
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(records.SUFFIX))
    except OSError as error:
        raise Failure(records.describe_problem(folder, error)) from None
    for path in (os.path.join(folder, name) for name in names):
        try:
            with records.open_file(path) as file:
                ranks.append(Rank(records.read_record(file)))
        except (OSError, Unreadable) as error:
            problems.append(records.describe_problem(path, error))
    if not ranks:
        raise Failure(problems[0] if problems else
                      f"{folder} has no state file. Run the job with btl_verbs_keep_dir set to it.")
    return ranks, problems


def split_into_jobs(ranks: list[Rank]) -> list[list[Rank]]:
    """The latest first. Job numbers recur: a second process of one rank starts another job."""
    jobs: list[list[Rank]] = []
    current: dict[tuple[int, str], tuple[list[Rank], dict[int, tuple[str, int]]]] = {}
    for rank in sorted(ranks, key=lambda rank: rank.started):
        key, process = (rank.job, rank.batch_job), (rank.host, rank.pid)
        if key not in current or current[key][1].get(rank.rank, process) != process:
            current[key] = [], {}
            jobs.append(current[key][0])
        current[key][0].append(rank)
        current[key][1][rank.rank] = process
    return jobs[::-1]


def note(kind: str, ranks: list[Rank], words: str) -> dict[str, Any]:
    return {"kind": kind, "ranks": sorted({rank.rank for rank in ranks}), "text": words}


def who(ranks: list[Rank]) -> str:
    hosts = list(dict.fromkeys(rank.host for rank in ranks))
    return f"{text.ranks(rank.rank for rank in ranks)} on {text.some(hosts, 2)}"


def notes_on_the_end(job: list[Rank]) -> Iterator[dict[str, Any]]:
    gave_up = [rank for rank in job if rank.phase == "gave-up"]
    if gave_up:
        yield note("gave-up", gave_up, f"{who(gave_up)} gave up")

    end = max(rank.time for rank in job)
    unfinished = [rank for rank in job if rank.phase == "running"]
    first = min(unfinished, key=lambda rank: rank.time, default=None)
    if first and end - first.time >= WORTH_TELLING:
        early = [rank for rank in unfinished if rank.time - first.time < 1]
        yield note("left-early", early,
                   f"{who(early)} left MPI {text.duration(end - first.time)} before the end")

    awaited = defaultdict(list)
    for rank in job:
        for wait in rank.waits:
            if wait.waited_seconds >= WORTH_TELLING:
                awaited[wait.rank, wait.host].append((wait.waited_seconds, rank))
    if awaited:
        (number, host), waits = max(awaited.items(), key=lambda each: len(each[1]))
        yield {"kind": "awaited", "ranks": [number], "text":
               f"{text.ranks(rank.rank for _, rank in waits)} had waited "
               f"{text.duration(max(seconds for seconds, _ in waits))} for rank {number} on {host}"}


def notes_on_counters(job: list[Rank]) -> Iterator[dict[str, Any]]:
    for name in FAULTS:
        values = [rank.counters.get(name, 0) for rank in job]
        median, most = statistics.median_low(values), max(values)
        if most > 2 * median:
            worst = [rank for rank, value in zip(job, values) if value > max(2 * median, most / 2)]
            yield note(name, worst, f"{who(worst)}: {name} up to {most}; the median is {median}")

    median = statistics.median_low(rank.bytes for rank in job)
    for kind, words, odd in (
            ("much-traffic", "over four times", [rank for rank in job if rank.bytes > 4 * median]),
            ("little-traffic", "under a quarter of",
             [rank for rank in job if rank.bytes < median / 4])):
        if odd and len(job) > 2:
            yield note(kind, odd, f"{who(odd)} sent {words} the median of {text.size(median)}")


def summarize(job: list[Rank]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    rails: Counter[str] = Counter()
    for rank in job:
        totals.update({name: value for name, value in rank.counters.items() if name not in LEVELS})
        rails.update({rail.port: rail.bytes for rail in rank.rails})
    sent = sum(rails.values())
    # A process has a file for each of its sessions, and the last says how it ended.
    last = {rank.rank: rank for rank in job}
    return {
        "job": job[0].job, "batch_job": job[0].batch_job or None, "program": job[0].program,
        "ranks": job[0].ranks, "ranks_found": len(last), "hosts": len({rank.host for rank in job}),
        "started": job[0].started, "ended": max(rank.time for rank in job),
        "phases": dict(Counter(rank.phase for rank in last.values())), "totals": dict(totals),
        "pinned_peak": max(rank.counters.get("pinned_peak", 0) for rank in job),
        "rails": [{"port": port, "bytes": amount, "share": amount / (sent or 1)}
                  for port, amount in sorted(rails.items())],
        "events": list(map(asdict, events.merge(job))),
        "events_lost": sum(max(rank.event_count - len(rank.events), 0) for rank in job),
        "standouts": [*notes_on_the_end(job), *notes_on_counters(job)],
    }


def describe_events(summary: dict[str, Any], room: Optional[int]) -> list[str]:
    """To fit `room` lines, those in the middle go: the first show the cause, the last the end."""
    every = [events.describe(events.Incident(**each)) for each in summary["events"]]
    lost = summary["events_lost"]
    head = f"Events{f' ({lost} more were not kept)' if lost else ''}:{'' if every else ' none'}"
    for kept in range(min(len(every), room or len(every)), 0, -1):
        lines = [head, *every[:(kept + 1) // 2],
                 *[f"  ({len(every) - kept} more: see --all)"] * (kept < len(every)),
                 *every[len(every) - kept // 2:]]
        if not room or kept == 1 or height(lines) <= room:
            return lines
    return [head]


def height(lines: list[str]) -> int:
    return sum(line.count("\n") + 1 for line in lines)


def describe(job: list[Rank], shows_all: bool) -> list[str]:
    summary = summarize(job)
    endings: Counter[str] = Counter()
    for phase, number in summary["phases"].items():
        endings[ENDINGS.get(phase, UNFINISHED)] += number
    top = [
        text.fold(
            f"{title(job[0])}: {summary['ranks_found']} of {text.count(summary['ranks'], 'rank')} "
            f"on {text.count(summary['hosts'], 'host')}, from {text.clock(summary['started'])} for "
            f"{text.duration(summary['ended'] - summary['started'])}. Ranks that "
            + "; that ".join(f"{words}: {number}" for words, number in endings.items()) + "."),
        text.fold(" ".join(f"{name}={value}" for name, value in summary["totals"].items()
                           if value or name in FAULTS), "Totals: "),
        text.fold(", ".join(f"{rail['port']} {text.size(rail['bytes'])} ({rail['share']:.0%})"
                            for rail in summary["rails"]) or "none", "Rails:  ")]
    notes = summary["standouts"]
    bottom = [f"Ranks that stand out:{'' if notes else ' none'}",
              *(text.fold(each["text"], "  ", indent=4)
                for each in (notes if shows_all else notes[:MOST_NOTES]))]
    room = None if shows_all else max(SCREEN_LINES - height(top + bottom), 1)
    return top + describe_events(summary, room) + bottom


def choose(jobs: list[list[Rank]], wanted: Optional[str]) -> list[list[Rank]]:
    chosen = [job for job in jobs if wanted in (None, str(job[0].job), job[0].batch_job)]
    if not chosen:
        raise Failure(f"the folder has no job {wanted}")
    return chosen


def describe_jobs(jobs: list[list[Rank]], shows_all: bool) -> Iterator[str]:
    yield from describe(jobs[0], shows_all)
    if shows_all:
        for job in jobs[1:]:
            yield from ["", *describe(job, True)]
    elif jobs[1:]:
        yield text.fold("Earlier jobs, for --job or --all: "
                        + text.some([str(job[0].job) for job in jobs[1:]], MOST_JOBS))
