"""Many ranks' events as one short list, in order of time."""

import re
from dataclasses import dataclass

from . import text
from .records import Rank

# Events of one kind that are no further apart than this are one incident.
SAME_INCIDENT = 5.0


@dataclass
class Incident:
    time: float
    last_time: float
    text: str  # of the first
    hosts: list[str]
    count: int


def kind_of(words: str) -> str:
    return re.sub(r"rank \d+ on \S+|\d+ s\b", "", words)


def merge(ranks: list[Rank]) -> list[Incident]:
    events = sorted((event.time, rank.host, event.text) for rank in ranks for event in rank.events)
    incidents: list[Incident] = []
    latest: dict[str, Incident] = {}
    for time, host, words in events:
        incident = latest.get(kind_of(words))
        if not incident or time - incident.last_time > SAME_INCIDENT:
            incident = latest[kind_of(words)] = Incident(time, time, words, [], 0)
            incidents.append(incident)
        incident.last_time = time
        incident.hosts.append(host)
        incident.count += 1
    for incident in incidents:
        incident.hosts = list(dict.fromkeys(incident.hosts))
    return incidents


def describe(incident: Incident) -> str:
    times = f" ({incident.count} times)" if incident.count > 1 else ""
    # The advice that follows a notice's first sentence was printed by the job.
    words = incident.text.split(". ")[0].split("; ")[0].rstrip(".")
    return text.fold(f"{text.clock(incident.time)} {text.some(incident.hosts, 2)}: {words}{times}",
                     "  ", indent=4)
