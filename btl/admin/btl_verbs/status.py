"""btl-verbs-status: shows what the ranks of a job are doing, or what they did."""

import argparse
import json
import os
import shlex
import sys
import time
from typing import Optional

from . import cli, export, hostlist, live, summary, text
from .diagnosis import diagnose
from .screen import Screen

MOST_PROBLEMS = 5


def default_shell() -> str:
    """mpirun's, where that may be a list of choices such as "ssh : rsh"."""
    agent = os.environ.get("OMPI_MCA_plm_rsh_agent") or os.environ.get("PRTE_MCA_plm_ssh_agent")
    return agent.split(" : ")[0] if agent else "ssh -o BatchMode=yes"


def parse_options(installation: cli.Installation) -> argparse.Namespace:
    parser = cli.Parser(
        installation, "[OPTION]...",
        "Shows the ranks of this host from outside, and says who waits for whom, and why. It works "
        "while a rank is hung, stopped or computing. Root sees every job, and a user their own.",
        "0 the state was shown, 2 a host or the folder could not be read, 3 misuse.")
    add = parser.add_argument
    source, form = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    source.add_argument("-H", "--hosts", metavar="LIST", action="append",
                        help="show these hosts, such as node1,node2 or node[01-16]")
    source.add_argument("--summary", metavar="FOLDER",
                        help="sum up a job that had btl_verbs_keep_dir=FOLDER")
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--prometheus", action="store_true", help="print Prometheus's text format")
    form.add_argument("-w", "--watch", action="store_true",
                      help="refresh, with rates, until Ctrl-C")
    add("-n", "--interval", metavar="SECONDS", type=cli.positive, default=2,
        help="between refreshes (default 2)")
    add("-j", "--job", metavar="ID", help="show only this job, or this batch job")
    add("-a", "--all", action="store_true", help="leave out no rank, wait or event")
    add("--rsh", metavar="COMMAND", type=shlex.split, default=default_shell(),
        help="the remote shell for --hosts (default: %(default)s)")
    add("-t", "--timeout", metavar="SECONDS", type=cli.positive, default=20,
        help="for each host's answer (default 20)")
    parser.add_status_dir()
    add("--dump", action="store_true", help=argparse.SUPPRESS)

    options = parser.parse_args()
    if options.summary is not None and (options.watch or options.prometheus):
        parser.error("--summary goes with neither --watch nor --prometheus")
    if options.hosts is not None:
        options.hosts = hostlist.expand(options.hosts)
        if not options.hosts or not options.rsh:
            parser.error("--hosts needs a host, and --rsh a command")
    elif options.summary is None and not os.path.isdir(options.dir):
        raise cli.Failure(f"there is no folder {options.dir}; see --dir")
    return options


def tell_problems(problems: list[str], shows_all: bool) -> None:
    sys.stdout.flush()
    for problem in problems if shows_all else problems[:MOST_PROBLEMS]:
        cli.complain(problem)
    if problems[MOST_PROBLEMS:] and not shows_all:
        cli.complain(f"and {len(problems) - MOST_PROBLEMS} more such problems: see --all")


def show_summary(options: argparse.Namespace, version: str) -> int:
    ranks, problems = summary.read_folder(options.summary)
    jobs = summary.choose(summary.split_into_jobs(ranks), options.job)
    if options.json:
        print(json.dumps({"version": version, "jobs": list(map(summary.summarize, jobs)),
                          "problems": problems}, indent=2))
    else:
        print("\n".join(summary.describe_jobs(jobs, options.all)))
    tell_problems(problems, options.all)
    return cli.HEALTHY


def take_view(options: argparse.Namespace, installation: cli.Installation) -> live.View:
    view = live.this_host(options.dir) if options.hosts is None else live.other_hosts(
        options.hosts, options.rsh, installation.command, options.dir, options.timeout)
    view.ranks = [rank for rank in view.ranks
                  if options.job in (None, str(rank.job), rank.batch_job)]
    view.ranks.sort(key=lambda rank: (rank.uid, rank.job, rank.rank))
    return view


def watch(options: argparse.Namespace, installation: cli.Installation) -> int:
    earlier: Optional[live.View] = None
    try:
        while True:
            view = take_view(options, installation)
            print("\033[H\033[J" if sys.stdout.isatty() else "\n" if earlier else "", end="")
            print(text.clock(time.time()),
                  *Screen(options.all, earlier).lines(view, diagnose(view.ranks)), sep="\n")
            tell_problems(view.problems, options.all)
            earlier = view
            time.sleep(options.interval)
    except KeyboardInterrupt:
        return cli.HEALTHY


def main(installation: cli.Installation) -> int:
    options = parse_options(installation)
    if options.dump:
        print("\n" + live.MARKER + json.dumps(live.dump(options.dir)))
        return cli.HEALTHY
    if options.summary is not None:
        return show_summary(options, installation.version)
    if options.watch:
        return watch(options, installation)

    view = take_view(options, installation)
    findings = diagnose(view.ranks)
    if options.json:
        print(json.dumps({"version": installation.version, **export.as_json(view, findings)},
                         indent=2))
    elif options.prometheus:
        print(export.as_prometheus(view, findings))
    else:
        print("\n".join(Screen(options.all, None).lines(view, findings)))
    tell_problems(view.problems, options.all)
    return cli.FAILED if view.silent_hosts else cli.HEALTHY
