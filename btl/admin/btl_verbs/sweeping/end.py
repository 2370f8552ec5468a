"""One host's end of a sweep. It runs the pingpong as told, and says how each run went.

Orders and answers are lines of JSON, which mpirun carries on standard input and output:

    -> {"run": [ARGUMENT...], "server": [NAME, ADDRESS] or null}
    <- {"listening": TCP_PORT}           only from a server
    <- {"report": OBJECT or null, "said": TEXT}
    -> {"stop": true}                    ends a run early; does nothing between runs
"""

import fcntl
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
from typing import Any, Optional

MARKER = "btl-verbs-sweep: end "
SIOCGIFADDR = 0x8915


def answer(**fields: Any) -> None:
    print("\n" + MARKER + json.dumps(fields), flush=True)


def own_address() -> str:
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            try:
                address = fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(64, b"\0"))[20:24]
            except OSError:
                continue
            if address[0] != 127:
                return socket.inet_ntoa(address)
    return ""


def reachable_as(name: str, address: str) -> str:
    """A launcher may know a host by a name that the resolver does not."""
    try:
        socket.getaddrinfo(name, None)
    except OSError:
        return address or name
    return name


class Run(threading.Thread):
    def __init__(self, command: list[str]) -> None:
        super().__init__(daemon=True)
        self.output = tempfile.TemporaryFile()
        self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=self.output,
                                      stderr=subprocess.PIPE, encoding="ascii", errors="replace")
        self.start()

    def run(self) -> None:
        said = ""
        for said in self.child.stderr or ():
            listening = re.match(r"Waiting for a client on TCP port (\d+)", said)
            if listening:
                answer(listening=int(listening[1]))
        status = self.child.wait()
        with self.output:
            self.output.seek(0)
            try:
                report = json.load(self.output)
            except ValueError:
                report = None
        answer(report=report, said=f"the pingpong ended with status {status}: {said.strip()}")


def serve(pingpong: str) -> None:
    run: Optional[Run] = None
    answer(address=own_address())
    try:
        for order in map(json.loads, sys.stdin):
            if "run" in order:
                server = [reachable_as(*order["server"])] if order["server"] else []
                run = Run([pingpong, "--json", *order["run"], *server])
            elif run:
                run.child.terminate()
    finally:
        if run:
            run.child.kill()
