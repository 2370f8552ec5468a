"""Finding the ranks of this host, or of others through a remote shell."""

import fcntl
import glob
import json
import os
import shlex
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Optional

from . import records
from .records import Fields, Rank, Unreadable
from .text import escape

IN_MPI, OUTSIDE_MPI, STOPPED, KILLED = "in-mpi", "outside-mpi", "stopped", "killed"
# A rank that is inside MPI writes a record five times a second.
OUTSIDE_AFTER = 1.5
FLOCK = struct.Struct("hhqqi32x")
MARKER = "btl-verbs-status: dump "
HOSTS_AT_ONCE = 64


@dataclass
class View:
    ranks: list[Rank] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    silent_hosts: list[str] = field(default_factory=list)


def lock_holder(file: BinaryIO) -> Optional[int]:
    """The kernel drops a rank's lock however the rank ends, so no reused pid can mislead us."""
    kind, _, _, _, pid = FLOCK.unpack(
        fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)))
    return None if kind == fcntl.F_UNLCK else int(pid)


def is_stopped(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] in (b"T", b"t")
    except OSError:
        return False


def look_at(path: str) -> Optional[dict[str, Any]]:
    with records.open_file(path) as file:
        pid, status = lock_holder(file), os.fstat(file.fileno())
        try:
            record = records.read_record(file)
        except Unreadable:
            if time.time() - status.st_mtime < OUTSIDE_AFTER and not any(file.read(1)):
                return None  # a rank is making it just now
            raise
    age = max(time.monotonic() - Fields(record).seconds("monotonic"), 0)
    if pid is None and record.get("phase") == "finished":
        return None
    state = (KILLED if pid is None else IN_MPI if age < OUTSIDE_AFTER
             else STOPPED if is_stopped(pid) else OUTSIDE_MPI)
    return {"uid": status.st_uid, "state": state, "age_us": int(age * 1e6), "record": record}


def dump(status_dir: str) -> dict[str, Any]:
    """What this user may see of this host, in a form that can cross a remote shell."""
    user = "[0-9]*" if os.geteuid() == 0 else str(os.geteuid())
    pattern = (f"{glob.escape(status_dir)}/btl-verbs-{user}/"
               f"{glob.escape(socket.gethostname())}@*{records.SUFFIX}")
    ranks, problems = [], []
    for path in sorted(glob.glob(pattern)):
        try:
            ranks.append(look_at(path))
        except FileNotFoundError:
            pass
        except (OSError, Unreadable) as error:
            problems.append({"text": records.describe_problem(path, error)})
    return {"ranks": [rank for rank in ranks if rank], "problems": problems}


def add_dump(view: View, dumped: Any, label: str = "") -> View:
    for each in Fields(dumped).items("ranks"):
        view.ranks.append(Rank(each.values.get("record"), each.number("uid"), each.text("state"),
                               each.seconds("age")))
    view.problems += [label + each.text("text") for each in Fields(dumped).items("problems")]
    return view


def this_host(status_dir: str) -> View:
    return add_dump(View(), dump(status_dir))


def ask_host(command: list[str], timeout: float) -> Any:
    """Returns the host's dump, or a string that says why there is none."""
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True,
                                timeout=timeout, encoding="ascii", errors="replace")
        # A login script may print lines of its own.
        for line in answer.stdout.splitlines():
            if line.startswith(MARKER):
                return json.loads(line[len(MARKER):])
    except subprocess.TimeoutExpired:
        return f"no answer within {timeout:g} s"
    except (OSError, ValueError) as error:
        return str(error)
    said = (answer.stderr or answer.stdout).strip().splitlines()
    return said[-1][:200] if said else f"the remote shell ended with status {answer.returncode}"


def other_hosts(hosts: list[str], shell: list[str], program: str, status_dir: str,
                timeout: float) -> View:
    words = shlex.join([program, "--dump", "--dir", os.path.abspath(status_dir)])
    view = View()
    others = [host for host in hosts if host != socket.gethostname()]

    def ask(host: str) -> Any:
        return ask_host([*shell, host, words], timeout)

    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        for host, answer in zip(others, pool.map(ask, others)):
            if isinstance(answer, str):
                view.silent_hosts.append(host)
                view.problems.append(f"cannot ask {host}: {escape(answer)}")
            else:
                add_dump(view, answer, f"{host}: ")
    # This host comes last, so that its ranks are seen at about the same time as the others.
    if others != hosts:
        add_dump(view, dump(status_dir))
    # A host may have been asked under two names.
    view.ranks = list({(rank.uid, rank.job, rank.rank, rank.started): rank
                       for rank in view.ranks}.values())
    return view
