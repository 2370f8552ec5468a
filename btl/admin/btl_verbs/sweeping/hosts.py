"""The hosts of a sweep, each behind an mpirun of its own, so that none can hold up another."""

import asyncio
import contextlib
import json
import os
import signal
from dataclasses import dataclass, field
from typing import Any, Optional

from ..text import escape
from .end import MARKER

GRACE = 5  # seconds for mpirun to take its daemon down


class HostLost(Exception):
    pass


@dataclass(eq=False)
class Port:
    host: "Host"
    name: str
    megabits: int
    mtu: int
    is_up: bool
    rail: Optional[str] = None

    def __str__(self) -> str:
        return f"{self.host.name} {self.name}"


@dataclass(eq=False)
class Host:
    name: str
    patience: float
    ports: list[Port] = field(default_factory=list)
    listing: Any = None  # from the pingpong's --list
    loss: Optional[tuple[str, str]] = None  # a cause and what was seen, once it has dropped out
    address: str = ""
    said: list[str] = field(default_factory=list)
    launcher: Optional[asyncio.subprocess.Process] = None

    def lose(self, cause: str, seen: str) -> HostLost:
        self.loss = self.loss or (cause, escape(seen))
        return HostLost()

    def send(self, **order: Any) -> None:
        assert self.launcher and self.launcher.stdin
        self.launcher.stdin.write(json.dumps(order).encode() + b"\n")

    async def next_answer(self) -> Any:
        assert self.launcher and self.launcher.stdout
        while line := (await self.launcher.stdout.readline()).decode(errors="replace"):
            if MARKER in line:
                return json.loads(line.partition(MARKER)[2])
            if line.strip("-\0 \r\n") and len(self.said) < 4:
                self.said.append(line.strip("\0 \r\n"))
        raise self.lose("unreachable", " ".join(self.said)[:240] or "its mpirun ended")

    async def receive(self, doing: str) -> Any:
        try:
            return await asyncio.wait_for(self.next_answer(), self.patience)
        except asyncio.TimeoutError:
            raise self.lose("hung", f"no answer for {self.patience:g} s while {doing}") from None
        except ValueError:
            raise self.lose("unreachable", f"a garbled answer while {doing}") from None

    async def start(self, command: list[str], folder: str) -> None:
        # Launchers that start side by side race to make and remove a shared session folder.
        os.mkdir(folder)
        self.launcher = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT, env={**os.environ, "TMPDIR": folder},
            start_new_session=True, limit=1 << 22)
        self.address = (await self.receive("starting"))["address"]

    async def list_ports(self) -> None:
        self.send(run=["--list"], server=None)
        answer = await self.receive("listing its ports")
        self.listing = answer["report"]
        if not self.listing:
            raise self.lose("system-error", answer["said"])
        self.ports = [
            Port(self, escape(port["name"]), port.get("megabits_per_second", 0), port.get("mtu", 0),
                 port["use"] == "used")
            for port in sorted(self.listing["ports"], key=lambda port: str(port["name"]))
            if port["use"] != "unwanted"]

    async def stop(self, is_urgent: bool) -> None:
        """The end leaves when its input closes. One that hangs goes with its mpirun."""
        if not self.launcher or not self.launcher.stdin:
            return
        self.launcher.stdin.close()
        signals: list[int] = [signal.SIGTERM, signal.SIGKILL]
        for number in signals if self.loss or is_urgent else [0, *signals]:
            if self.launcher.returncode is not None:
                return
            with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                os.killpg(self.launcher.pid, number)
                await asyncio.wait_for(self.launcher.wait(), GRACE)
