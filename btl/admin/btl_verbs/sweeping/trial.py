"""One run of the pingpong, between one port of each of two hosts."""

import re
from dataclasses import dataclass
from typing import Any, Optional

from ..text import escape
from .hosts import HostLost, Port

WORKLOAD = ["--operations", "put,get", "--sizes", "1M"]
# The pingpong's causes that a sweep has a shorter word for. The others keep their names.
CAUSES = {"dead-path": "dead", "bad-rail": "dead", "unstable-path": "lossy"}


@dataclass(eq=False)
class Trial:
    client: Port
    server: Port
    cause: Optional[str] = None  # of a failure
    seen: str = ""
    fix: str = ""
    bandwidth: Optional[float] = None  # bytes a second, in the slower direction

    @property
    def ends(self) -> tuple[Port, Port]:
        return self.client, self.server

    def partner_of(self, port: Port) -> Port:
        return self.server if port is self.client else self.client


def what_was_seen(finding: Any) -> str:
    return escape("; ".join(filter(None, (finding["client_saw"], finding["server_saw"]))))


def read_answer(trial: Trial, answer: Any) -> Trial:
    report = answer["report"]
    if not report:
        trial.cause, trial.seen = "system-error", escape(answer["said"])
        return trial
    if report["findings"]:
        # The last finding is the one that ended the run.
        finding = report["findings"][-1]
        trial.cause = escape(CAUSES.get(finding["cause"], finding["cause"]))
        trial.seen, trial.fix = what_was_seen(finding), escape(finding["fix"])
        if trial.cause in ("dead", "wrong-data"):
            # The ports' addresses are no help here.
            trial.seen = re.sub(r"\S+ is active, [^;]*(; |$)", "", trial.seen).rstrip("; ")
    trial.bandwidth = min((row["bytes_per_second"] for row in report["results"]), default=None)
    return trial


async def run_trial(client: Port, server: Port, timeout: int, tcp_port: int) -> Optional[Trial]:
    """Returns None if a host dropped out, which says nothing of either port."""
    common = ["--timeout", str(timeout), "--device"]
    try:
        server.host.send(run=[*common, server.name, "--port", str(tcp_port)], server=None)
        answer = await server.host.receive(f"opening {server.name}")
    except HostLost:
        return None
    if "listening" not in answer:
        return read_answer(Trial(client, server), answer)

    client.host.send(run=[*common, client.name, "--port", str(answer["listening"]), *WORKLOAD],
                     server=[server.host.name, server.host.address])
    answers = []
    for port in client, server:
        try:
            answers.append(await port.host.receive(f"testing {port.name}"))
        except HostLost:
            pass
        # A server whose client never came would wait for ever.
        if port is client:
            server.host.send(stop=True)
    return read_answer(Trial(client, server), answers[0]) if len(answers) == 2 else None
