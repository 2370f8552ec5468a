"""Running btl-verbs-pingpong, and reading what it says. BUILD names the build folder."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from typing import IO, Any, Callable, Sequence

BUILD = os.environ["BUILD"]
TOOL = f"{BUILD}/btl/pingpong/btl-verbs-pingpong"
SOFTIB = f"{BUILD}/test/softib/softib"
LIMIT = 60  # seconds, for any one wait
STATUSES = ["healthy", "degraded", "failed", "misuse"]
BRIEFLY = ["--sizes", "8", "--iterations", "10"]
FIELDS = {"version", "lock_limit_bytes", "ports", "rails", "results", "events", "soak", "client",
          "server", "weak_ports", "findings", "status"}


def run(*command: str) -> str:
    return subprocess.run(command, check=True, timeout=LIMIT, stdout=subprocess.PIPE,
                          text=True).stdout


def softib(*arguments: str) -> str:
    return run(SOFTIB, *arguments)


def on_host(number: int, *settings: str) -> list[str]:
    return ["env", f"SOFTIB_HOST={number}", *settings]


def contents(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), 1 << 24, 0).decode("ascii")


class Process:
    """One end, which the test's clean-up ends if it is still there."""

    def __init__(self, case: unittest.TestCase, command: Sequence[str]) -> None:
        self.case = case
        self.files = [case.enterContext(tempfile.TemporaryFile()) for _ in range(2)]
        self.child = subprocess.Popen(command, stdout=self.files[0], stderr=self.files[1])
        self.port = ""
        case.addCleanup(self.child.wait, LIMIT)
        case.addCleanup(self.child.kill)

    @property
    def out(self) -> str:
        return contents(self.files[0])

    @property
    def said(self) -> str:
        return self.out + contents(self.files[1])

    def await_text(self, pattern: str, times: int = 1) -> str:
        """A space in the pattern also matches where a line was folded."""
        deadline = time.monotonic() + LIMIT
        while True:
            is_over = self.child.poll() is not None or time.monotonic() > deadline
            found = re.findall(pattern.replace(" ", r"\s+"), self.said)
            if len(found) >= times:
                return str(found[times - 1])
            self.case.assertFalse(is_over, f"no {pattern!r} in:\n{self.said}")
            time.sleep(0.02)

    def expect_exit(self, status: str) -> str:
        self.case.assertEqual(self.child.wait(LIMIT), STATUSES.index(status), self.said)
        return self.out

    def expect(self, status: str, *causes: str) -> Any:
        """Checks the exit code and the JSON object, and returns the object."""
        report = json.loads(self.expect_exit(status))
        self.case.assertEqual(set(report), FIELDS)
        self.case.assertEqual(report["status"], status)
        self.case.assertEqual({finding["cause"] for finding in report["findings"]}, set(causes),
                              self.said)
        for finding in report["findings"]:
            self.case.assertTrue(finding["step"] and finding["explanation"] and finding["fix"])
            self.case.assertTrue(finding["client_saw"] or finding["server_saw"])
        return report


class Case(unittest.TestCase):
    def tool(self, *arguments: str, prefix: Sequence[str] = ()) -> Process:
        return Process(self, [*prefix, TOOL, *arguments])

    def server(self, *arguments: str, prefix: Sequence[str] = ()) -> Process:
        server = self.tool("--bind", "127.0.0.1", "--port", "0", *arguments,
                           prefix=prefix or on_host(1))
        server.port = server.await_text(r"TCP port (\d+)\.")
        return server

    def client(self, server: Process, *arguments: str, prefix: Sequence[str] = ()) -> Process:
        return self.tool("--port", server.port, *arguments, "127.0.0.1", prefix=prefix)

    def assert_measured(self, report: Any) -> None:
        """The default run, with figures that agree with each other."""
        rows = report["results"]
        self.assertEqual({row["operation"] for row in rows}, {"send", "put", "get", "atomic"})
        self.assertEqual(max(row["bytes"] for row in rows), 1 << 20)
        for row in rows:
            self.assertTrue(
                0 < row["latency_median_us"] <= row["latency_p99_us"] <= row["latency_max_us"])
            self.assertAlmostEqual(row["bytes_per_second"] / row["bytes"],
                                   row["messages_per_second"], delta=0.002)

    def assert_fits_terminal(self, text: str) -> None:
        self.assertLessEqual(max(map(len, text.splitlines())), 80, text)


Test = Callable[[Any], None]


def on_softib(*options: str) -> Callable[[Test], Test]:
    """Runs the test again inside a fabric of its own, with two hosts."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def enter(case: Case) -> None:
            if "PINGPONG_TEST_INSIDE" in os.environ:
                test(case)
                return
            inside = subprocess.run(
                [SOFTIB, "run", "--hosts", "2", *options, "--",
                 sys.executable, sys.argv[0], test.__qualname__],
                env={**os.environ, "PINGPONG_TEST_INSIDE": "1"}, timeout=3 * LIMIT, text=True,
                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            case.assertEqual(inside.returncode, 0, inside.stdout)
        return enter
    return decorate
