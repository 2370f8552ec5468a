"""btl-verbs-drain: moves all traffic off a port, so that it can be taken down without a repair.

A request is an empty file in the asker's folder of state files. Each rank looks for its own user's
and for root's, and says in its record how far it has come. docs/state-files.md has the names.
"""

import argparse
import json
import os
import re
import stat
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Optional

from . import cli, diagnosis, live, text
from .records import Rail, Rank

FORCED = ".force"
POLL_INTERVAL = 0.1
MOST_HOLDERS = 10
REASONS = {
    "only-path": "it is the only path to {peer}",
    "atomics": "hardware atomics with {peer} must stay on this adapter. With "
               "btl_verbs_atomics=messages they would move",
    "no-answer": "no other path to {peer} has answered. That rank may be outside MPI",
    "peer": "{peer} has not let go. That rank may be outside MPI",
}


@dataclass(frozen=True)
class Port:
    name: str
    guid: str
    is_up: bool = False

    @property
    def request(self) -> str:
        """A virtual function may have no GUID."""
        device, _, number = self.name.rpartition(":")
        return f"drain-{self.guid if self.guid.strip('0') else device}-{number}"


def host_ports(pingpong: str) -> list[Port]:
    """All of them, whatever this shell or a parameter file would choose for a job."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OMPI_MCA_")}
    plain["OMPI_MCA_mca_base_param_files"] = "none"
    listing = subprocess.run([pingpong, "--list", "--json"], stdout=subprocess.PIPE, env=plain)
    try:
        return [Port(port["name"], port["guid"], port["use"] == "used")
                for port in json.loads(listing.stdout)["ports"] if "guid" in port]
    except ValueError:
        raise cli.Failure("btl-verbs-pingpong --list failed") from None


def find_port(typed: str, ports: list[Port]) -> Port:
    """By DEVICE:PORT or GUID:PORT. The number may be left out where there is only one."""
    word = typed.strip().lower()
    guid = re.fullmatch(r"(?:0x)?((?:[0-9a-f]{4}:?){3}[0-9a-f]{4})(?::([0-9]{1,3}))?", word)
    word = guid[1].replace(":", "") + (f":{int(guid[2])}" if guid[2] else "") if guid else word
    found = [port for port in ports for device, _, number in [port.name.lower().rpartition(":")]
             if word in (device, port.guid, f"{device}:{number}", f"{port.guid}:{number}")]
    if len(found) == 1:
        return found[0]
    # An adapter that is being replaced is not listed.
    if guid and guid[2] and not found:
        return Port(word, word.partition(":")[0])
    names = ", ".join(port.name for port in found or ports) or "none"
    raise cli.Misuse(f"{typed!a} names {'several ports' if found else 'no port'}; "
                     f"this host has {names}")


class Requests:
    def __init__(self, status_dir: str, user: int) -> None:
        self.user, self.folder = user, os.path.join(status_dir, f"btl-verbs-{user}")

    def is_trusted(self) -> bool:
        """As the ranks judge it."""
        try:
            status = os.lstat(self.folder)
        except FileNotFoundError:
            return False
        return (stat.S_ISDIR(status.st_mode) and status.st_uid == self.user
                and not status.st_mode & 0o022)

    def path(self, port: Port, suffix: str) -> str:
        return os.path.join(self.folder, port.request + suffix)

    def find(self, port: Port) -> Optional[str]:
        """The suffix of the request for the port, if there is one."""
        return next((suffix for suffix in (FORCED, "")
                     if self.is_trusted() and os.path.exists(self.path(port, suffix))), None)

    def change(self, port: Port, wanted: Optional[str]) -> None:
        if wanted is not None:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            if not self.is_trusted():
                raise cli.Failure(f"{self.folder} is not yours alone, so no rank would obey. "
                                  "Have it removed")
            # Every user's ranks must find root's requests. They still cannot read root's files.
            os.chmod(self.folder, 0o711 if self.user == 0 else 0o700)
            open(self.path(port, wanted), "a").close()
        for suffix in {FORCED, ""} - {wanted}:
            if self.is_trusted() and os.path.exists(self.path(port, suffix)):
                os.remove(self.path(port, suffix))


def users_of(port: Port, status_dir: str) -> list[tuple[Rank, Rail]]:
    view = live.this_host(status_dir)
    return [(rank, rail) for rank in view.ranks for rail in rank.rails
            if rank.state != live.KILLED and Port(rail.port, rail.guid).request == port.request]


def why_held(rank: Rank, rail: Rail, is_forced: bool) -> Optional[str]:
    """A rank that has not seen the request may have connected since its last record."""
    has_seen = rail.drain == "forced" or (rail.drain == "asked" and not is_forced)
    if has_seen and not rail.held_by:
        return None
    if rank.state != live.IN_MPI:
        return f"it {diagnosis.absence(rank)}"
    return REASONS.get(rail.held_by if has_seen else "", "its traffic is still moving").format(
        peer=f"rank {rail.peer_rank} on {rail.peer_host}")


def describe(holders: list[tuple[Rank, str]]) -> str:
    alike = defaultdict(list)
    for rank, reason in holders:
        alike[rank.job, rank.program, reason].append(rank.rank)
    lines = [text.fold(f"{text.ranks(numbers)} of job {job} ({program}): {reason}.", "  ", 4)
             for (job, program, reason), numbers in alike.items()]
    more = len(lines) - MOST_HOLDERS
    return "\n".join(lines[:MOST_HOLDERS] + [f"  and {more} more"] * (more > 0))


def refusal(port: Port, holders: list[tuple[Rank, str]]) -> cli.Failure:
    whose = f":\n{describe(holders)}\n" if holders else ": this host has no other working port.\n"
    return cli.Failure(f"{port.name} is not drained{whose}"
                       "With --force it is, and the jobs wait until --undo.")


def drain(port: Port, others: list[Port], own: Requests, options: argparse.Namespace) -> int:
    stranded = [(rank, "it has no other working port") for rank, rail in users_of(port, options.dir)
                if rail.state == "up"
                and not any(each.state == "up" and not each.drain
                            for each in rank.rails if each is not rail)]
    if not options.force and (stranded or (port.is_up and not others)):
        raise refusal(port, stranded)

    before = own.find(port)
    own.change(port, FORCED if options.force else before or "")
    deadline = time.monotonic() + options.timeout
    while True:
        users = users_of(port, options.dir)
        holders = [(rank, reason) for rank, rail in users
                   for reason in [why_held(rank, rail, options.force)] if reason]
        if not holders:
            print(f"{port.name} is drained, and idle in {text.count(len(users), 'rank')}"
                  f"{'' if own.user == 0 else ' of yours'}.")
            return cli.HEALTHY
        cut_off = {rank for rank, rail in users if rail.held_by == "only-path"}
        if cut_off and not options.force:
            own.change(port, before)
            raise refusal(port, [holder for holder in holders if holder[0] in cut_off])
        if time.monotonic() >= deadline:
            print(f"{port.name} is still in use:\n{describe(holders)}\n"
                  "The request stands. Run this again to wait longer, or use --undo.")
            return cli.DEGRADED
        time.sleep(POLL_INTERVAL)


def undo(port: Port, own: Requests, roots: Requests) -> int:
    was_drained = own.find(port) is not None
    own.change(port, None)
    if roots.find(port) is not None:
        print(f"{port.name} stays drained: only root can undo root's request.")
        return cli.DEGRADED
    print(f"{port.name} is given back." if was_drained else f"You had not drained {port.name}.")
    return cli.HEALTHY


def show(ports: list[Port], own: Requests, roots: Requests) -> int:
    rows = [["port", "GUID", "state", "drained by"]]
    for port in ports:
        askers = {"root": roots.find(port), **({"you": own.find(port)} if own.user else {})}
        rows.append([port.name, port.guid, "up" if port.is_up else "down", ", ".join(
            who + " (forced)" * (how == FORCED) for who, how in askers.items() if how is not None)])
    print("\n".join(text.table(rows, "<<<<", margin="")) if ports else "This host has no port.")
    return cli.HEALTHY


def main(installation: cli.Installation) -> int:
    parser = cli.Parser(
        installation, "[OPTION]... [PORT]",
        "Moves all MPI traffic off a port of this host, and returns once the port is idle. Root "
        "does so for every job, running or started later, and a user for their own. Without PORT, "
        "lists the ports and who has drained them.",
        "0 done, 1 the port is still held, 2 refused or failed, 3 misuse.")
    add = parser.add_argument
    action = parser.add_mutually_exclusive_group()
    add("port", metavar="PORT", nargs="?", help="such as mlx5_0:1, or GUID:1")
    action.add_argument("-u", "--undo", action="store_true", help="give the port back")
    action.add_argument("-f", "--force", action="store_true",
                        help="drain even a rank's only path; its job then waits")
    add("-t", "--timeout", metavar="SECONDS", type=cli.positive, default=30,
        help="wait so long for the port to become idle (default 30)")
    parser.add_status_dir()
    options = parser.parse_args()
    if options.port is None and (options.undo or options.force):
        parser.error("name a port")
    if not os.path.isdir(options.dir):
        raise cli.Failure(f"there is no folder {options.dir}; see --dir")

    own, roots = Requests(options.dir, os.geteuid()), Requests(options.dir, 0)
    ports = host_ports(installation.pingpong)
    if options.port is None:
        return show(ports, own, roots)
    port = find_port(options.port, ports)
    if options.undo:
        return undo(port, own, roots)
    return drain(port, [each for each in ports if each != port and each.is_up
                        and own.find(each) is None and roots.find(each) is None], own, options)
