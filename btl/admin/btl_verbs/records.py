"""Reading state files, as docs/state-files.md describes them. Nothing in a file is trusted."""

import json
import os
import re
import stat
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

from .text import escape

VERSION = 1
SLOT_SIZE, HEADER_SIZE = 32768, 64
HEADER = re.compile(rb"btl-verbs-state ([0-9]{1,9}) (?:([0-9]{1,5}) ([0-9a-f]{8}) )?")
SUFFIX = ".state"


class Unreadable(Exception):
    pass


class Fields:
    """An object of a record. A field that is missing, or of the wrong type, is 0 or empty."""

    def __init__(self, value: Any) -> None:
        self.values: dict[str, Any] = value if isinstance(value, dict) else {}

    def number(self, name: str) -> int:
        value = self.values.get(name)
        return value if type(value) is int and 0 <= value < 1 << 64 else 0

    def seconds(self, name: str) -> float:
        return min(self.number(name + "_us") / 1e6, 2e11)  # the calendar ends soon after

    def text(self, name: str) -> str:
        value = self.values.get(name)
        return escape(value[:400]) if isinstance(value, str) else ""

    def items(self, name: str) -> list["Fields"]:
        value = self.values.get(name)
        return [Fields(item) for item in value] if isinstance(value, list) else []


@dataclass
class Rail:
    port: str
    guid: str
    state: str
    connections: int
    bytes: int
    drain: str
    held_by: str
    peer_rank: int
    peer_host: str


@dataclass
class Event:
    time: float
    text: str


@dataclass
class Wait:
    job: int
    rank: int
    host: str
    connection: str
    local_port: str
    remote_port: str
    unacknowledged: int
    queued: int
    transfers: int
    waited_seconds: float


class Rank:
    """One record. For a live file, `uid`, `state` and `age` are what the host saw of the rank."""

    def __init__(self, record: Any, uid: int = 0, state: str = "", age: float = 0) -> None:
        fields = Fields(record)
        counters = Fields(fields.values.get("counters"))
        self.uid, self.state, self.age = uid, state, age
        self.job, self.rank, self.ranks, self.pid, self.event_count = map(
            fields.number, ("job", "rank", "ranks", "pid", "event_count"))
        self.host, self.program, self.batch_job, self.phase = map(
            fields.text, ("host", "program", "batch_job", "phase"))
        self.started, self.time, self.idle = map(fields.seconds, ("started", "time", "idle"))
        self.counters = {name: counters.number(name) for name in counters.values
                         if name.isascii() and name.isidentifier()}
        self.rails = [
            Rail(rail.text("port"), rail.text("guid"), rail.text("state"),
                 rail.number("connections"), rail.number("bytes"), rail.text("drain"),
                 rail.text("held_by"), rail.number("peer_rank"), rail.text("peer_host"))
            for rail in fields.items("rails")]
        self.events = [Event(event.seconds("time"), event.text("text"))
                       for event in fields.items("events")]
        self.waits = [
            Wait(wait.number("job"), wait.number("rank"), wait.text("host"),
                 wait.text("connection"), wait.text("local_port"), wait.text("remote_port"),
                 wait.number("unacknowledged"), wait.number("queued"), wait.number("transfers"),
                 wait.seconds("waited"))
            for wait in fields.items("waits")]

    @property
    def bytes(self) -> int:
        return sum(rail.bytes for rail in self.rails)

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}"


def decode_slot(slot: bytes) -> Any:
    header = HEADER.match(slot)
    if header and int(header[1]) > VERSION:
        raise Unreadable(f"it has version {int(header[1])} of the format; use a later release")
    if not header or not header[2]:
        return None
    body = slot[HEADER_SIZE:HEADER_SIZE + int(header[2])]
    if zlib.adler32(body) != int(header[3], 16):
        return None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def read_record(file: BinaryIO) -> dict[str, Any]:
    """The newer of the file's whole records."""
    data = os.pread(file.fileno(), 2 * SLOT_SIZE, 0)
    slots = decode_slot(data[:SLOT_SIZE]), decode_slot(data[SLOT_SIZE:])
    whole = [record for record in slots if isinstance(record, dict)]
    if not whole:
        raise Unreadable("it holds no whole record")
    return max(whole, key=lambda record: Fields(record).number("serial"))


def open_file(path: str) -> BinaryIO:
    """Root reads users' folders, so this follows no link, and waits for no pipe."""
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise Unreadable("it is not a plain file")
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def describe_problem(path: str, error: Exception) -> str:
    return escape(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
