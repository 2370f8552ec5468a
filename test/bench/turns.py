"""Runs one program over several transports at once, in turns that each MPI_Barrier ends.

A shared machine's speed drifts by a third within a second, but little within milliseconds.
"""

import os
import random
import select
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from subprocess import PIPE, CompletedProcess, Popen

from launch import Launcher, check_status
from transports import OPENIB, Transport, check_path

WAITING = b"waiting\n"  # as in turns.c
# About one openib job in twenty stops at first contact, when its ranks are bound. It gets this
# share of a job's time to start.
START_SHARE = 0.1


class Job:
    """The launcher's time limit bounds every wait."""

    def __init__(
        self, launcher: Launcher, transport: Transport, ranks: int, options: str, script: str
    ) -> None:
        preload = f'export LD_PRELOAD="$LD_PRELOAD:{launcher.program("bench/libturns.so")}"'
        mpirun = [*launcher.mpirun(transport, ranks), *options.split()]
        shell = ["sh", "-c", f"{preload}; exec 3>&1; {script}"]
        self.command = launcher.on_fabric([*mpirun, *shell], transport.fabric)
        self.transport, self.ranks, self.output, self.is_over = transport, ranks, b"", False
        self.folder = tempfile.TemporaryDirectory(dir=launcher.build)
        self.errors = tempfile.TemporaryFile("w+")
        self.process = Popen(
            launcher.bounded(self.command),
            cwd=self.folder.name,
            env=launcher.environment(),
            stdin=PIPE,
            stdout=PIPE,
            stderr=self.errors,
        )

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.terminate()
            self.process.communicate()
        self.errors.close()
        self.folder.cleanup()

    def speaks_within(self, seconds: float) -> bool:
        assert self.process.stdout
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def await_barrier(self) -> None:
        """Or the end of the job, which must be a good one."""
        assert self.process.stdout
        for line in self.process.stdout:
            if line == WAITING:
                return
            self.output += line
        self.is_over = True
        status = self.process.wait()
        self.errors.seek(0)
        result = CompletedProcess(self.command, status, self.output.decode(), self.errors.read())
        check_status(result)
        check_path(self.transport, result.stderr, self.ranks)

    def take_turn(self) -> None:
        assert self.process.stdin
        # A job that has died meanwhile is reported by its status.
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        self.await_barrier()


@contextmanager
def awake(cores: int) -> Iterator[None]:
    """A virtual core that idles between turns wakes on another real one, at another speed."""
    spin = ["chrt", "--idle", "0", "sh", "-c", "while kill -0 $PPID; do :; done"]
    spinners = [
        Popen(["taskset", "-c", str(core), *spin])
        for core in sorted(os.sched_getaffinity(0))[:cores]
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def run_in_turns(
    launcher: Launcher, transports: Sequence[Transport], ranks: int, script: str, options: str = ""
) -> dict[str, str]:
    """Every rank runs the shell script. Returns each transport's standard output."""
    with ExitStack() as stack:

        def start(transport: Transport) -> Job:
            job = Job(launcher, transport, ranks, options, script)
            stack.callback(job.close)
            return job

        jobs = []
        for transport in transports:
            job = start(transport)
            patience = START_SHARE * launcher.job_seconds
            if transport.name == OPENIB.name and not job.speaks_within(patience):
                print("bench: an openib job hung, and is run again", file=sys.stderr)
                job.close()
                job = start(transport)
            job.await_barrier()
            jobs.append(job)
        # Ranks that share cores yield them, and would yield to the spinners.
        if ranks == 2 and not options and not launcher.hosts:
            stack.enter_context(awake(ranks))
        random.shuffle(jobs)
        while running := [job for job in jobs if not job.is_over]:
            for job in running:
                job.take_turn()
    return {job.transport.name: job.output.decode() for job in jobs}
