"""stall.py BUILD FAULT...: inside a softib run, prints the longest stall that one fault causes."""

import subprocess
import sys
import time
from pathlib import Path

from launch import Launcher
from transports import VERBS

# Long enough for the connection to settle, and for its alternate path to be armed.
SETTLE_SECONDS = 0.5


def main() -> int:
    launcher = Launcher(Path(sys.argv[1]))
    command = [*launcher.mpirun(VERBS, 2), launcher.program("mpi/programs/traffic")]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def report() -> str:
            assert job.stdin and job.stdout
            print("report", file=job.stdin, flush=True)
            return next(line for line in job.stdout if "stall_ms=" in line).split("stall_ms=")[1]

        report()
        time.sleep(SETTLE_SECONDS)
        report()
        subprocess.run(["softib", *sys.argv[2:]], check=True)
        print("stall_ms", report())
        job.communicate()
    return job.returncode


if __name__ == "__main__":
    sys.exit(main())
