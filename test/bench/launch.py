"""How a job is started over a transport."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from transports import OPENIB, BenchError, Transport, check_path, without_chatter

Result = subprocess.CompletedProcess[str]


def check_status(result: Result) -> None:
    if result.returncode != 0 or "softib: misuse:" in result.stderr:
        raise BenchError(
            f"{' '.join(result.args)} ended with status {result.returncode}:\n"
            f"{result.stdout}{without_chatter(result.stderr)}"
        )


@dataclass(frozen=True)
class Launcher:
    build: Path
    hosts: tuple[str, ...] = ()  # none: softib
    prefix: Path | None = None  # of the build's Open MPI, unless that is the system's
    provider: str = ""  # of softib; "mlx5" is the ConnectX below the real libmlx5
    job_seconds: int = 90

    def program(self, name: str) -> str:
        return str(self.build / "test" / name)

    def environment(self) -> dict[str, str]:
        folders = [self.build / "test/softib", *([self.prefix / "bin"] if self.prefix else [])]
        # One build serves two releases of a series.
        libraries = {"LD_LIBRARY_PATH": str(self.prefix / "lib")} if self.prefix else {}
        return {
            **os.environ,
            **libraries,
            "PATH": ":".join([*map(str, folders), os.environ["PATH"]]),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }

    def mpirun(self, transport: Transport, ranks: int) -> list[str]:
        placement = ["--oversubscribe"]
        if self.hosts:
            slots = ",".join(f"{host}:{ranks}" for host in self.hosts)
            placement = ["-H", slots, "--map-by", "node"]
        wrapper = str(self.build / "scripts/btl-verbs-mpirun")
        # The wrapper would put the component in openib's place.
        command = "mpirun" if transport.name == OPENIB.name else wrapper
        return [command, *placement, *transport.mpirun_options(), "-np", str(ranks)]

    def on_fabric(self, command: Sequence[str], fabric: str = "") -> list[str]:
        """Without hosts, that is inside `softib run` with the options in `fabric`."""
        if self.hosts:
            return list(command)
        provider = ["--provider", self.provider] if self.provider else []
        return ["softib", "run", "--hosts", "2", *provider, *fabric.split(), "--", *command]

    def bounded(self, command: Sequence[str]) -> list[str]:
        return ["timeout", "-k", "5", str(self.job_seconds), *command]

    def run(self, command: Sequence[str], fabric: str = "") -> Result:
        return self.run_alone(self.on_fabric(command, fabric))

    def run_alone(self, command: Sequence[str]) -> Result:
        """Runs in an empty folder."""
        with tempfile.TemporaryDirectory(dir=self.build) as folder:
            result = subprocess.run(
                self.bounded(command),
                cwd=folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        check_status(result)
        return result

    def job(self, transport: Transport, ranks: int, *command: str, fabric: str = "") -> Result:
        words = [*self.mpirun(transport, ranks), *command]
        result = self.run(words, f"{transport.fabric} {fabric}")
        check_path(transport, result.stderr, ranks)
        return result


def parse_results(output: str) -> list[tuple[str, float]]:
    """The lines that are NAME VALUE."""
    results = []
    for line in output.splitlines():
        match line.split():
            case [name, value] if value.replace(".", "", 1).isdigit():
                results.append((name, float(value)))
    return results
