"""Runs one program over several transports at once, in turns that each MPI_Barrier ends.

A shared machine's speed drifts by a third within a second, but little within milliseconds.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from subprocess import PIPE, CompletedProcess, Popen

from launch import JobHung, Launcher, check_status
from transports import OPENIB, Transport, check_path

WAITING = b"waiting\n"  # as in turns.c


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
        self.process.terminate()
        self.process.communicate()
        self.errors.close()
        self.folder.cleanup()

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
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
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

        def start(transport: Transport, may_retry: bool) -> Job:
            job = Job(launcher, transport, ranks, options, script)
            stack.callback(job.close)
            try:
                job.await_barrier()
            except JobHung:
                if not may_retry:
                    raise
                print("bench: an openib job hung, and is run again", file=sys.stderr)
                return start(transport, False)
            return job

        # openib is first, so that its hang does not use up the others' time.
        ordered = sorted(transports, key=lambda transport: transport is not OPENIB)
        jobs = [start(transport, transport is OPENIB) for transport in ordered]
        # Ranks that share cores yield them, and would yield to the spinners.
        if ranks == 2 and not options and not launcher.hosts:
            stack.enter_context(awake(ranks))
        while running := [job for job in jobs if not job.is_over]:
            for job in running:
                job.take_turn()
    return {job.transport.name: job.output.decode() for job in jobs}
