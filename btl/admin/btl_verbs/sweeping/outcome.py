"""What a sweep found, as a status, a table and JSON."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from .. import cli, text
from .blame import Finding, Rail, rate
from .hosts import Host
from .trial import what_was_seen

STATUS_NAMES = ["healthy", "degraded", "failed"]


def findings_of_host(host: Host) -> Iterator[Finding]:
    """What the host says of itself, or that it says nothing."""
    if host.loss:
        yield Finding("host", host.name, None, *host.loss)
    for each in host.listing["findings"] if host.listing else []:
        port = next((port.name for port in host.ports if f" {port.name} " in each["step"]), None)
        yield Finding("port" if port else "host", host.name, port, text.escape(each["cause"]),
                      what_was_seen(each), text.escape(each["fix"]))


@dataclass
class Outcome:
    hosts: list[Host]
    rails: list[Rail]
    findings: list[Finding]
    rounds: int

    @property
    def status(self) -> int:
        """As for the pingpong: degraded if a job would run on these hosts, and failed if not."""
        connected = {port.host for rail in self.rails for trial in rail.trials if trial.bandwidth
                     for port in trial.ends}
        if (any(host.loss or host not in connected for host in self.hosts)
                or any(finding.cause == "wrong-data" for finding in self.findings)):
            return cli.FAILED
        return cli.DEGRADED if self.findings else cli.HEALTHY

    def as_json(self) -> dict[str, Any]:
        return {
            "hosts": [host.name for host in self.hosts],
            "rounds": self.rounds,
            "rails": [{
                "name": rail.name,
                "usual_bytes_per_second": rail.usual_bandwidth or None,
                "ports": [{"host": port.host.name, "port": port.name, "mtu": port.mtu,
                           "megabits_per_second": port.megabits,
                           "bytes_per_second": rail.bandwidth_of(port)} for port in rail.ports],
                "pairs": [{"client": trial.client.host.name, "server": trial.server.host.name,
                           "result": trial.cause or "ok", "bytes_per_second": trial.bandwidth}
                          for trial in rail.trials]} for rail in self.rails],
            "findings": list(map(asdict, self.findings)),
            "status": STATUS_NAMES[self.status],
        }

    def rail_table(self) -> list[str]:
        rows = [["rail", "ports up", "pairs", "failed", "slowest port", "median", "fastest"]]
        for rail in self.rails:
            figures = sorted(filter(None, map(rail.bandwidth_of, rail.ports)))
            rows.append([
                rail.name, str(len(rail.ports)), str(len(rail.trials)),
                str(sum(bool(trial.cause) for trial in rail.trials)),
                *(map(rate, (figures[0], rail.usual_bandwidth, figures[-1])) if figures
                  else "---")])
        return text.table(rows, "<>>>>>>", margin="")

    def finding_table(self) -> Iterator[str]:
        alike = defaultdict(list)
        for each in self.findings:
            host = f"{each.host} with {each.peer_host}" if each.peer_host else each.host or "all"
            alike[each.port or "-", each.cause, each.seen].append(host)
        rows = [["host", "port", "problem", ""],
                *([text.some(hosts, 1), port, cause, ""]
                  for (port, cause, _), hosts in alike.items())]
        lines = text.table(rows, "<<<<", margin="")
        width = max(map(len, lines)) + 2
        yield lines[0].ljust(width) + "seen"
        for line, ((_, _, seen), hosts) in zip(lines[1:], alike.items()):
            words = seen + (f" (on {', '.join(hosts)})" if hosts[1:] else "")
            yield (text.fold(words, line.ljust(width)) if width < 50
                   else line + "\n" + text.fold(words, "    "))
        yield ""
        for cause, fix in {each.cause: each.fix for each in self.findings if each.fix}.items():
            yield text.fold(f"{cause}: {fix}")

    def lines(self) -> Iterator[str]:
        if self.rails:
            yield from [*self.rail_table(), ""]
        if self.findings:
            yield from [*self.finding_table(), ""]
        yield (f"{STATUS_NAMES[self.status].capitalize()}: "
               f"{text.count(len(self.findings), 'problem') if self.findings else 'no problem'} on "
               f"{len(self.hosts)} hosts, in {text.count(self.rounds, 'round')}.")
