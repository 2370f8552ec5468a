"""The live view for programs: JSON, and Prometheus's text format."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

from .diagnosis import URGENCY, Finding, long_waits
from .live import View
from .records import Rank

GAUGES = {"pinned", "pinned_peak", "queue_pairs"}


def rank_as_json(rank: Rank) -> dict[str, Any]:
    return {
        "uid": rank.uid, "job": rank.job, "batch_job": rank.batch_job or None, "rank": rank.rank,
        "ranks": rank.ranks, "host": rank.host, "pid": rank.pid, "program": rank.program,
        "state": rank.state, "seconds_since_progress": rank.age, "idle_seconds": rank.idle,
        "counters": rank.counters, "rails": list(map(asdict, rank.rails)),
        "events": list(map(asdict, rank.events)), "waits": list(map(asdict, long_waits(rank))),
    }


def as_json(view: View, findings: list[Finding]) -> dict[str, Any]:
    return {"findings": list(map(asdict, findings)), "ranks": list(map(rank_as_json, view.ranks)),
            "problems": view.problems}


def labels(**values: object) -> str:
    quoted = {name: str(value).replace("\\", r"\\").replace('"', r"\"")
              for name, value in values.items()}
    return "{" + ",".join(f'{name}="{value}"' for name, value in quoted.items()) + "}"


def as_prometheus(view: View, findings: list[Finding]) -> str:
    metrics: dict[str, dict[str, float]] = defaultdict(dict)
    for rank in view.ranks:
        # Prometheus gives `job` a meaning of its own.
        who = {"host": rank.host, "uid": rank.uid, "mpi_job": rank.job, "rank": rank.rank}
        metrics["rank_info"][labels(**who, program=rank.program, batch_job=rank.batch_job,
                                    state=rank.state)] = 1
        metrics["seconds_since_progress"][labels(**who)] = rank.age
        metrics["longest_wait_seconds"][labels(**who)] = max(
            (wait.waited_seconds for wait in long_waits(rank)), default=0)
        for name, value in rank.counters.items():
            metrics[name if name in GAUGES else f"{name}_total"][labels(**who)] = value
        for rail in rank.rails:
            metrics["rail_up"][labels(**who, port=rail.port)] = int(rail.state == "up")
            metrics["rail_drained"][labels(**who, port=rail.port)] = int(bool(rail.drain))
            metrics["rail_bytes_total"][labels(**who, port=rail.port)] = rail.bytes
    causes = Counter(finding.cause for finding in findings)
    metrics["findings"] = {labels(cause=cause): causes[cause] for cause in URGENCY}
    metrics["read_problems"] = {"": len(view.problems)}

    lines = []
    for name, samples in metrics.items():
        lines.append(f"# TYPE btl_verbs_{name} {'counter' if name.endswith('_total') else 'gauge'}")
        lines += [f"btl_verbs_{name}{which} {value}" for which, value in samples.items()]
    return "\n".join(lines)
