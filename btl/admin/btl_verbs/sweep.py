"""btl-verbs-sweep: checks every port of many hosts, and names those at fault."""

import argparse
import asyncio
import contextlib
import json
import resource
import signal
import sys
import tempfile
from collections.abc import Awaitable
from typing import Optional

from . import cli, hostlist, text
from .sweeping import end, heatmap, plan
from .sweeping.blame import Finding, Minimums, Rail
from .sweeping.hosts import Host, HostLost, Port
from .sweeping.outcome import Outcome, findings_of_host
from .sweeping.trial import run_trial

STARTS_AT_ONCE = 32
AS_END = "--as-end"


def parse_options(installation: cli.Installation) -> argparse.Namespace:
    parser = cli.Parser(
        installation, "[OPTION]... HOST... [-- MPIRUN OPTION...]",
        "Runs btl-verbs-pingpong between pairs of hosts, on each rail alone, and names the ports "
        "that are at fault. It loads the fabric, so run it on idle hosts.",
        "0 healthy, 1 degraded, 2 failed, 3 misuse.")
    add = parser.add_argument
    rounds = parser.add_mutually_exclusive_group()
    add("hosts", metavar="HOST", nargs="*", help="a name, or a list such as node[01-16],gpu3")
    add("-f", "--hostfile", metavar="FILE", action="append", default=[],
        help="take hosts from this file too")
    rounds.add_argument("-r", "--rounds", metavar="N", type=cli.whole, default=3,
                        help="partners for each port (default 3)")
    rounds.add_argument("--all-pairs", dest="rounds", action="store_const", const=None,
                        help="try every pair of hosts")
    add("--parallel", metavar="N", type=cli.whole, help="run at most N pairs at once")
    add("--min-rate", metavar="GBITS", type=cli.positive, default=0,
        help="the least link rate, in Gb/s")
    add("--min-mtu", metavar="BYTES", type=cli.whole, default=0, help="the least MTU")
    add("--min-bandwidth", metavar="MBYTES", type=cli.positive, default=0,
        help="the least bandwidth, in MB/s")
    add("--svg", metavar="FILE", help="draw a heat map")
    add("--json", action="store_true", help="print one JSON object, and no table")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add("-t", "--timeout", metavar="SECONDS", type=cli.whole, default=5,
        help="a path that is silent for so long is dead (default 5)")
    add("--host-timeout", metavar="SECONDS", type=cli.positive,
        help="a host that is silent for so long hangs (default: 12 times --timeout)")
    add("-p", "--port", metavar="N", type=cli.whole, default=0,
        help="the pingpong's TCP port (default: any that is free)")

    words = sys.argv[1:]
    ours = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:ours])
    options.mpirun_options = words[ours + 1:]
    options.hosts = hostlist.expand(
        options.hosts + [host for path in options.hostfile for host in hostlist.read_file(path)])
    options.host_timeout = options.host_timeout or 12 * options.timeout
    if len(options.hosts) < 2:
        parser.error("name two hosts or more")
    if options.port > 65535 or options.timeout > 3600:
        parser.error("--port is at most 65535, and --timeout at most 3600")
    if options.host_timeout < 6 * options.timeout:
        parser.error("--host-timeout must be at least 6 times --timeout, or a host that waits "
                     "for a hung one would be taken for hung too")
    return options


class Sweep:
    def __init__(self, options: argparse.Namespace, installation: cli.Installation) -> None:
        self.options, self.installation = options, installation
        self.hosts = [Host(name, options.host_timeout) for name in options.hosts]
        self.rounds = 0

    async def run_all(self, what: str, jobs: list[Awaitable[None]], most: Optional[int]) -> None:
        """Shows one line of progress, which on a terminal counts up."""
        turns = asyncio.Semaphore(most or len(jobs) or 1)
        is_live = sys.stderr.isatty() and not self.options.quiet

        async def take_turn(job: Awaitable[None]) -> None:
            async with turns:
                await job

        if not self.options.quiet:
            print(what, end="" if is_live else "\n", file=sys.stderr, flush=True)
        tasks = [asyncio.ensure_future(take_turn(job)) for job in jobs]
        try:
            for done, task in enumerate(asyncio.as_completed(tasks), 1):
                await task
                if is_live:
                    print(f"\r{what}: {done} done", end="", file=sys.stderr, flush=True)
        finally:
            for each in tasks:
                each.cancel()
            if is_live:
                print(file=sys.stderr)

    async def start(self, host: Host, folder: str) -> None:
        with contextlib.suppress(HostLost):
            await host.start([self.installation.mpirun, "-np", "1", "-H", host.name, "--bind-to",
                              "none", *self.options.mpirun_options, self.installation.command,
                              AS_END], folder)
            await host.list_ports()

    async def run_round(self, rail: Rail, what: str, pairs: list[tuple[Port, Port]]) -> None:
        async def run_pair(client: Port, server: Port) -> None:
            trial = await run_trial(client, server, self.options.timeout, self.options.port)
            if trial:
                rail.add(trial)

        pairs = [pair for pair in pairs if not any(port.host.loss for port in pair)]
        self.rounds += 1
        await self.run_all(f"Rail {rail.name}, {what}, {text.count(len(pairs), 'pair')}",
                           [run_pair(*pair) for pair in pairs], self.options.parallel)

    async def examine(self, scratch: str) -> Outcome:
        options = self.options
        await self.run_all(f"Starting on {len(self.hosts)} hosts",
                           [self.start(host, f"{scratch}/{index}")
                            for index, host in enumerate(self.hosts)], STARTS_AT_ONCE)
        for host in self.hosts:
            if host.listing and host.listing["status"] == "misuse":
                raise cli.Misuse(f"on {host.name}, {next(findings_of_host(host)).seen}")

        ports, missing = plan.assign_rails(self.hosts)
        minimums = Minimums(options.min_rate * 1000, options.min_mtu, options.min_bandwidth * 1e6)
        rails = [Rail(name, ports[name], minimums) for name in ports]
        for rail in rails:
            for what, pairs in plan.rounds_on(rail, options.rounds):
                await self.run_round(rail, what, pairs)

        findings = [finding for host in self.hosts for finding in findings_of_host(host)]
        findings += [Finding("port", host.name, name, "missing", "most hosts have this port")
                     for host, name in missing]
        findings += [finding for rail in rails for finding in rail.judge()]
        order = {host.name: index for index, host in enumerate(self.hosts)}
        findings.sort(key=lambda finding: order.get(finding.host or "", -1))
        return Outcome(self.hosts, rails, findings, self.rounds)

    async def run(self, scratch: str) -> Outcome:
        work = asyncio.ensure_future(self.examine(scratch))
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        try:
            return await work
        except asyncio.CancelledError:
            raise cli.Failure("interrupted") from None
        finally:
            await asyncio.gather(*(host.stop(work.cancelled()) for host in self.hosts))


def write_heat_map(path: str, mode: str, picture: str) -> None:
    try:
        with open(path, mode, encoding="utf-8") as file:
            file.write(picture)
    except OSError as error:
        raise cli.Misuse(f"cannot write {path}: {error.strerror}") from None


def main(installation: cli.Installation) -> int:
    if sys.argv[1:] == [AS_END]:
        end.serve(installation.pingpong)
        return cli.HEALTHY

    options = parse_options(installation)
    if options.svg is not None:
        write_heat_map(options.svg, "a", "")
    # Each host takes two pipes.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE,
                       (min(max(soft, 4 * len(options.hosts) + 64), hard), hard))
    with tempfile.TemporaryDirectory(prefix="sweep") as scratch:
        outcome = asyncio.run(Sweep(options, installation).run(scratch))

    if options.json:
        print(json.dumps({"version": installation.version, **outcome.as_json()}, indent=2))
    else:
        print(*([] if options.quiet else [""]), *outcome.lines(), sep="\n")
    if options.svg is not None:
        picture = heatmap.draw(outcome.rails, outcome.hosts, outcome.findings)
        write_heat_map(options.svg, "w", picture)
    return outcome.status
