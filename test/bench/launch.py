"""The transports that are measured, and how a job is started over one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TIMED_OUT = 124  # the status that timeout(1) gives
STATS_PREFIX = "btl_verbs stats: "


class BenchError(Exception):
    """A measurement could not be made."""


class JobHung(BenchError):
    """A job outlasted its time."""


@dataclass(frozen=True)
class Transport:
    name: str
    libraries: tuple[str, ...]  # how the file names of its own code begin
    options: str  # for mpirun; they leave it no other transport to fall back on


VERBS = Transport(
    "verbs", ("mca_btl_verbs",), "--mca btl self,verbs --mca osc rdma --mca btl_verbs_stats 1"
)
OPENIB = Transport(
    "openib",
    ("mca_btl_openib",),
    "--mca btl self,openib --mca osc rdma --mca btl_openib_allow_ib 1"
    " --mca btl_openib_use_eager_rdma 1 --mca btl_openib_max_inline_data 220",
)
UCX = Transport(
    "ucx",
    ("mca_pml_ucx", "libucp", "libuct", "libucs"),
    "--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"
    " -x UCX_TLS=rc_verbs,ud_verbs,self",
)
TRANSPORTS = (VERBS, OPENIB, UCX)

Result = subprocess.CompletedProcess[str]


def check_status(result: Result) -> None:
    if result.returncode != 0 or "softib: misuse:" in result.stderr:
        raise (JobHung if result.returncode == TIMED_OUT else BenchError)(
            f"{' '.join(result.args)} ended with status {result.returncode}:\n"
            f"{result.stdout}{result.stderr}"
        )


def check_ranks(result: Result, transport: Transport, ranks: int) -> None:
    if transport is VERBS and result.stderr.count(STATS_PREFIX) != ranks:
        raise BenchError(f"the component did not run in every rank:\n{result.stderr}")


@dataclass(frozen=True)
class Launcher:
    build: Path
    hosts: tuple[str, ...] = ()  # none: softib
    newest: "Launcher | None" = None  # for Open MPI 5 with the newest UCX
    enclosure: tuple[str, ...] = ()  # the words that go before every command
    job_seconds: int = 60

    def program(self, name: str) -> str:
        return str(self.build / "test" / name)

    def environment(self) -> dict[str, str]:
        return os.environ | {
            "PATH": f"{self.build / 'test/softib'}:{os.environ['PATH']}",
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
        command = ["mpirun", "--mca", "pml", "ob1"] if transport is OPENIB else [wrapper]
        return [*command, *placement, *transport.options.split(), "-np", str(ranks)]

    def on_fabric(self, command: Sequence[str], fabric: str = "") -> list[str]:
        """Without hosts, that is inside `softib run` with the options in `fabric`."""
        softib = [] if self.hosts else ["softib", "run", "--hosts", "2", *fabric.split(), "--"]
        return [*softib, *command]

    def bounded(self, command: Sequence[str]) -> list[str]:
        return ["timeout", "-k", "5", str(self.job_seconds), *self.enclosure, *command]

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

    def job(self, transport: Transport, ranks: int, *command: str, fabric: str = "") -> str:
        """Returns the job's standard output."""
        words = [*self.mpirun(transport, ranks), *command]
        try:
            result = self.run(words, fabric)
        except JobHung:
            # About one openib job in twenty stops at first contact, when its ranks are bound.
            if transport is not OPENIB:
                raise
            print("bench: an openib job hung, and is run again", file=sys.stderr)
            result = self.run(words, fabric)
        check_ranks(result, transport, ranks)
        return result.stdout


def in_prefix(build: Path, prefix: Path) -> Launcher:
    """Runs a build from the Debian 13 tree with another Open MPI 5, which lacks headers."""
    tree = Path(__file__).parents[2] / "scripts/debian13"
    path = f"PATH={build / 'test/softib'}:{prefix / 'bin'}:/usr/bin"
    libraries = f"LD_LIBRARY_PATH={prefix / 'lib'}"
    plugins = f"PMIX_MCA_mca_base_component_path={prefix / 'lib/pmix'}"
    return Launcher(build, enclosure=(str(tree), "env", path, libraries, plugins))


def parse_results(output: str) -> list[tuple[str, float]]:
    """The lines that are NAME VALUE."""
    results = []
    for line in output.splitlines():
        match line.split():
            case [name, value] if value.replace(".", "", 1).isdigit():
                results.append((name, float(value)))
    return results
