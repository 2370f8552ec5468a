"""btl-verbs-status on files: those that release 0.1 kept, damaged ones, and made-up jobs."""

import fcntl
import json
import os
import random
import socket
import time
import unittest
import zlib
from pathlib import Path
from typing import Any

from admin_support import CommandCase

# Written by a real job. Never change these files: add a folder for each new version of the format.
SAMPLE = Path(__file__).parent / "kept-version-1"
SLOT = 32768


def slot(record: Any, version: int = 1) -> bytes:
    """From docs/state-files.md alone."""
    body = json.dumps(record).encode() + b"\n"
    header = f"btl-verbs-state {version} {len(body)} {zlib.adler32(body):08x}"
    return header.ljust(63).encode() + b"\n" + body


def record(rank: int, **fields: Any) -> dict[str, Any]:
    return {"job": 7, "rank": rank, "ranks": 2, "host": f"node{rank}", "pid": 1, "program": "app",
            "phase": "running", "started_us": 10**15, "time_us": 10**15 + 10**8, "serial": 1,
            "counters": {"repairs": 0},
            "rails": [{"port": "mlx5_0:1", "state": "up", "bytes": 1000}], **fields}


def wait(rank: int, connection: str = "ready") -> dict[str, Any]:
    return {"job": 7, "rank": rank, "host": f"node{rank}", "connection": connection,
            "local_port": "mlx5_0:1", "remote_port": "mlx5_1:1", "waited_us": 41 * 10**6}


class Kept(CommandCase):
    def write(self, name: object, data: bytes) -> None:
        (self.folder / f"{name}.state").write_bytes(data)

    def repairs(self) -> Any:
        return self.report("--summary", self.folder)["jobs"][0]["totals"]["repairs"]

    def test_version_1_stays_readable(self) -> None:
        report = self.report("--summary", SAMPLE)
        job, = report["jobs"]
        self.assertEqual(report["problems"], [])
        self.assertEqual([job[name] for name in ("job", "program", "ranks_found", "hosts")],
                         [348913665, "traffic", 2, 2])
        self.assertEqual(job["phases"], {"gave-up": 1, "running": 1})
        self.assertEqual([job["totals"][name] for name in ("repairs", "ring_sends", "gets")],
                         [1, 58592, 2474])
        words = " ".join(self.run_command("--summary", SAMPLE).stdout.split())
        for wanted in ("from 2026-12-29 04:59:48 for 11 s", "softib0:1 1.07 GB (100%)",
                       "04:59:55 host0: softib0:1 stopped working", "04:59:58 host0: giving up",
                       "rank 0 on host0 gave up", "rank 0 had waited 3 s for rank 1 on host1"):
            self.assertIn(wanted, words)

    def test_the_newer_whole_record_counts(self) -> None:
        old, new = (slot(record(0, serial=n, counters={"repairs": n})) for n in (4, 5))
        torn = new.replace(b'"repairs": 5', b'"repairs": 6')
        for first, second, repairs in ((old, new, 5), (new, old, 5), (old, new[:-9], 4),
                                       (torn, old, 4), (b"", old, 4)):
            self.write(0, first.ljust(SLOT, b"\0") + second)
            self.assertEqual(self.repairs(), repairs)

    def test_bad_files_are_named_and_left_out(self) -> None:
        self.write("good", slot(record(0, counters={"repairs": 3, "new": 1}, unknown=[{}])))
        self.write("empty", b"")
        self.write("noise\033[2J", random.Random(1).randbytes(70000))
        self.write("later", slot(record(1), version=2))
        self.write("list", slot([1]))
        os.mkfifo(self.folder / "pipe.state")
        (self.folder / "link.state").symlink_to("good.state")
        problems = self.report("--summary", self.folder)["problems"]
        self.assertEqual(len(problems), 6)
        self.assertIn("version 2 of the format", "".join(problems))
        self.assertEqual(self.repairs(), 3)

    def test_fields_of_any_type_and_text_are_survived(self) -> None:
        odd: list[Any] = [None, -1, 1.5, 2**64 - 1, 10**30, True,
                          "\033]0;x\a\n\u009b\x7f\ud800", [], [3], {"\n": {}}]
        keys = [*record(0), "batch_job", "event_count", "idle_us"]
        inner = ["port", "state", "bytes", "time_us", "text", *wait(0)]
        for number, value in enumerate(odd):
            self.write(f"a{number}", slot(dict.fromkeys(keys, value)))
            items = [dict.fromkeys(inner, value)]
            self.write(f"b{number}", slot(record(number, rails=items, events=items, waits=items)))
        self.assertIn(r"\x1b]0;x", self.run_command("--summary", self.folder, "--all").stdout)

    def test_a_job_number_that_recurs_is_another_job(self) -> None:
        self.write(0, slot(record(0, counters={"repairs": 1})))
        self.write(1, slot(record(0, pid=2, started_us=10**15 + 1, counters={"repairs": 2})))
        self.assertEqual(self.repairs(), 2)

    def test_ten_thousand_ranks_fit_a_screen(self) -> None:
        for rank in range(10000):
            events = [{"time_us": 10**15 + rank * 10**4, "text": f"mlx5_{rank % 9}:1 works again."}]
            self.write(rank, slot(record(
                rank, ranks=10000, host=f"node{rank // 100}", events=events * (rank % 200 == 0),
                counters={"repairs": 90 if rank == 4711 else 1},
                time_us=10**15 + (10**7 if rank == 13 else 10**8))))
        lines = self.run_command("--summary", self.folder).stdout.splitlines()
        self.assertIn("more: see --all", "".join(lines))
        self.assertLessEqual(len(lines), 24)
        self.assertLessEqual(max(map(len, lines)), 80)
        for words in ("10000 of 10000 ranks on 100 hosts", "repairs=10089", "10 MB (100%)",
                      "rank 4711 on node47: repairs up to 90", "rank 13 on node0 left MPI 90 s"):
            self.assertIn(words, " ".join(lines))

    def test_usage(self) -> None:
        self.assert_documented()
        self.assertIn("no state file", self.run_command("--summary", self.folder, status=2).stderr)
        self.assert_misuse("neither --watch", "--summary", self.folder, "--watch")
        self.assert_misuse("not a host name", "--hosts=-oProxyCommand")


class Answers(CommandCase):
    """This process holds the locks, and so stands for every rank that lives."""

    def add(self, rank: int, away: float = -1000, is_alive: bool = True, **fields: Any) -> None:
        folder = self.folder / f"btl-verbs-{os.geteuid()}"
        folder.mkdir(exist_ok=True)
        file = self.enterContext(open(folder / f"{socket.gethostname()}@7.{rank}.0.state", "wb", 0))
        file.write(slot(record(rank, monotonic_us=int((time.monotonic() - away) * 1e6), **fields)))
        if is_alive:
            fcntl.lockf(file, fcntl.LOCK_EX)

    def assert_answer(self, cause: str, rank: Any, pattern: str) -> None:
        first = self.report("--dir", self.folder)["findings"][0]
        self.assertEqual((first["cause"], first["rank"]), (cause, rank))
        self.assertRegex(first["text"], pattern)

    def test_a_peer_on_a_host_that_was_not_asked(self) -> None:
        self.add(0, waits=[wait(1)])
        self.assert_answer("unknown", 1, "^Rank 0 has waited 41 s .* Add node1 to --hosts")

    def test_a_killed_peer(self) -> None:
        self.add(0, waits=[wait(1, "lost")])
        self.add(1, away=3, is_alive=False)
        self.assert_answer("killed", 1, "ended without MPI_Finalize")

    def test_a_lost_connection_is_not_blamed_on_a_peer_that_computes(self) -> None:
        self.add(0, waits=[wait(1, "lost")])
        self.add(1, away=3, waits=[wait(0)])
        self.assert_answer("no-path", 1, "mlx5_1:1 on node1 has failed.* Rank 1 has been outside")

    def test_a_rank_that_only_receives(self) -> None:
        self.add(0, idle_us=9 * 10**6)
        self.add(1, away=3)
        self.assert_answer("outside-mpi", 1, "for 9 s, probably waiting for rank 1 on node1")

    def test_a_deadlock(self) -> None:
        for rank in 0, 1:
            self.add(rank, idle_us=9 * 10**6)
        self.assert_answer("idle", None, "^Ranks 0-1 have .* wait for each other")

    def test_computing_is_no_finding(self) -> None:
        for rank in 0, 1:
            self.add(rank, away=3, waits=[wait(1 - rank)])
        self.assertEqual(self.report("--dir", self.folder)["findings"], [])


if __name__ == "__main__":
    unittest.main()
