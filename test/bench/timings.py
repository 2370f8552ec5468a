"""The groups that time. Transports that are compared run side by side, and take turns."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import hostcost
from launch import Launcher, parse_results
from stage import Group, Sample, Stage, Stages, Task
from transports import LEAN, LEAN_SHARED, OB1_SHARED, OPENIB, UCX, VERBS, BenchError, Transport
from turns import run_in_turns

RAW_VERBS = "perftest"
EVENTS = 10
FLOOR_RUNS = 2
BATCH_ROUNDS = 128
NO_WARMING = "TURNS_WITHOUT_WARMING=1"  # see turns.c
TIMED_CALLS = (("blocking", 8), ("blocking", 256), ("window", 8))
TABLE_SIZES = (8, 256, 4096, 65536, 4 << 20)
BACKLOGS = (100000, 1000000)
# The first and the last size, and round trips enough for a trial of a few milliseconds.
NETPIPE_RUNS = ((1, 1 << 13, 500), (1 << 14, 1 << 18, 100), (1 << 19, 4 << 20, 10))

# The measure, the fabric, and the softib command. Another path exists in each.
STALLS = (
    ("stall_port_event_repair_ms", "--adapters 2", "port 1/softib0:1 down"),
    ("stall_silent_loss_repair_ms", "--adapters 2", "cable 1/softib0:1 cut"),
    ("stall_port_event_migration_ms", "--ports 2", "port 1/softib0:1 down"),
    ("stall_silent_loss_migration_ms", "--ports 2", "cable 1/softib0:1 cut"),
)


def race(
    stage: Stage, transports: Sequence[Transport], ranks: int, command: str, options: str = ""
) -> Iterator[Sample]:
    outputs = run_in_turns(stage.launcher, transports, ranks, f"exec {command}", options)
    for transport, output in outputs.items():
        for name, value in parse_results(output):
            yield transport, stage.prefix + name, value


def race_speed(stage: Stage, transports: Sequence[Transport], ranks: int, mode: str) -> Task:
    command = f"{stage.launcher.program('bench/speed')} {mode}"
    return partial(race, stage, stage.cast(*transports), ranks, command)


def calls(stages: Stages) -> Iterator[Task]:
    for stage, transports in stages.headline():
        command = hostcost.command(stage.launcher, "time", "single", BATCH_ROUNDS, TIMED_CALLS)
        stage = replace(stage, prefix=f"{stage.prefix}ns_")
        yield partial(race, stage, transports, 2, " ".join(["env", NO_WARMING, *command]))


def speed(stages: Stages) -> Iterator[Task]:
    for mode, ranks in (("pair", 2), ("windows", 2), ("group", 4)):
        yield race_speed(stages.system, (VERBS, OPENIB, UCX), ranks, mode)


def newest_ucx(stages: Stages) -> Iterator[Task]:
    if stages.newest:
        yield race_speed(stages.newest, (VERBS, UCX), 2, f"sizes {' '.join(map(str, TABLE_SIZES))}")


def race_threads(stage: Stage, rounds: int, runner: str = "") -> Task:
    # Threads that spin on the one core of their rank would measure the scheduler.
    sharing = "--bind-to none --mca mpi_yield_when_idle 1"
    command = f"{runner} {stage.launcher.program('bench/speed')} threads {rounds}"
    return partial(race, stage, stage.cast(VERBS, UCX), 2, command, sharing)


def threads(stages: Stages) -> Iterator[Task]:
    if stages.newest:
        yield race_threads(stages.newest, 50)


def threads_on_openmpi4(stages: Stages) -> Iterator[Task]:
    yield race_threads(stages.system, 10)
    yield race_threads(replace(stages.system, prefix="batch_"), 10, "chrt -b 0")


def netpipe_run(stage: Stage, first: int, last: int, repeats: int) -> Iterator[Sample]:
    command = f"NPopenmpi -p 0 -l {first} -u {last} -n {repeats} -o np.out"
    script = f'{command} >/dev/null && ([ "$OMPI_COMM_WORLD_RANK" != 0 ] || cat np.out)'
    outputs = run_in_turns(stage.launcher, stage.cast(VERBS, OPENIB, UCX), 2, script)
    for transport, output in outputs.items():
        for size, mebibits_per_s, _ in map(str.split, output.splitlines()):
            microseconds = int(size) * 8 / (1 << 20) / float(mebibits_per_s) * 1e6
            yield transport, f"netpipe_us/{size}", microseconds


def netpipe(stages: Stages) -> Iterator[Task]:
    for run in NETPIPE_RUNS:
        yield partial(netpipe_run, stages.system, *run)


def lean(stages: Stages) -> Iterator[Task]:
    """The lean PML beside ob1, at every size."""
    stage = replace(stages.system, prefix="pml_")
    # Shared memory cannot join two hosts.
    pairs = [(VERBS, LEAN)] + ([] if stage.launcher.hosts else [(OB1_SHARED, LEAN_SHARED)])
    for pair in pairs:
        if len(stage.cast(*pair)) == 2:
            yield race_speed(stage, pair, 2, "latency")


def queue_up(launcher: Launcher, transport: Transport) -> Iterator[Sample]:
    result = launcher.job(transport, 2, launcher.program("bench/backlog"), *map(str, BACKLOGS))
    for name, value in parse_results(result.stdout):
        yield transport.name, f"backlog_{name}", value


def backlog(stages: Stages) -> Iterator[Task]:
    for transport in stages.system.cast(VERBS, LEAN):
        yield partial(queue_up, stages.system.launcher, transport)


def serve_and_call(launcher: Launcher, server: str, client: str) -> str:
    """Runs the server as rank 0 and the client as rank 1, and returns the client's output."""
    host = launcher.hosts[0] if launcher.hosts else "127.0.0.1"
    script = (
        f'[ "$OMPI_COMM_WORLD_RANK" != 0 ] || exec {server} >/dev/null;'
        f" for try in 1 2 3 4 5; do sleep 0.3; {client} {host} && exit; done; exit 1"
    )
    return launcher.run([*launcher.mpirun(VERBS, 2), "sh", "-c", script]).stdout


def perftest(launcher: Launcher, program: str, size: int, column: int) -> float:
    command = f"{program} -F -s {size} -n {200 if size > 4096 else 20000}"
    output = serve_and_call(launcher, command, command)
    for fields in map(str.split, output.splitlines()):
        if fields[:1] == [str(size)]:
            return float(fields[column])
    raise BenchError(f"{program} printed no result:\n{output}")


def pingpong(launcher: Launcher, rings: str) -> float:
    tool = f"{launcher.build}/btl/pingpong/btl-verbs-pingpong --set rings={rings}"
    server = tool if launcher.hosts else f"{tool} --bind 127.0.0.1"
    output = serve_and_call(launcher, server, f"{tool} --json -o send -s 8 -n 20000")
    return float(json.loads(output)["results"][0]["latency_median_us"])


def floor_once(stage: Stage) -> Iterator[Sample]:
    launcher = stage.launcher
    typical_us, average_mib_per_s, size = 4, 3, 4 << 20
    for way, rings, program in (("write", "auto", "ib_write_lat"), ("send", "off", "ib_send_lat")):
        yield VERBS.name, f"pingpong_{way}_us", pingpong(launcher, rings)
        yield RAW_VERBS, f"pingpong_{way}_us", perftest(launcher, program, 8, typical_us)
    output = launcher.job(stage.ours, 2, launcher.program("bench/speed"), "largest").stdout
    yield VERBS.name, "largest_mb_per_s", parse_results(output)[0][1]
    bandwidth = perftest(launcher, "ib_read_bw", size, average_mib_per_s)
    yield RAW_VERBS, "largest_mb_per_s", bandwidth * (1 << 20) / 1e6


def floor(stages: Stages) -> Iterator[Task]:
    """perftest cannot take turns, so more runs must make up for the drift between them."""
    for _run in range(FLOOR_RUNS):
        yield partial(floor_once, stages.system)


def stall(launcher: Launcher, name: str, fabric: str, fault: str) -> Iterator[Sample]:
    script = [sys.executable, str(Path(__file__).with_name("stall.py")), str(launcher.build)]
    result = launcher.run([*script, *fault.split()], fabric)
    if not re.search(r" (repairs|migrations)=[1-9]", result.stderr):
        raise BenchError(f"the fault of {name} met no traffic:\n{result.stderr}")
    yield VERBS.name, name, parse_results(result.stdout)[0][1]


def event_latency(stage: Stage) -> Iterator[Sample]:
    transport = replace(stage.ours, has_rings=None).with_options("--bind-to none")
    program = stage.launcher.program("bench/event-latency")
    result = stage.launcher.job(transport, 2, program, str(EVENTS), fabric="--ports 2")
    for name, value in parse_results(result.stdout):
        yield VERBS.name, name, value


def recovery(stages: Stages) -> Iterator[Task]:
    for case in STALLS:
        yield partial(stall, stages.system.launcher, *case)
    yield partial(event_latency, stages.system)


GROUPS = {
    "calls": [Group(calls, needs_softib=True)],
    "speed": [Group(speed)],
    "netpipe": [Group(netpipe)],
    "newest_ucx": [Group(newest_ucx, needs_softib=True)],
    "threads": [Group(threads, needs_softib=True), Group(threads_on_openmpi4, most_repeats=1)],
    "lean": [Group(lean)],
    "backlog": [Group(backlog, most_repeats=1, needs_softib=True)],
    "floor": [Group(floor, most_repeats=3)],
    "recovery": [Group(recovery, most_repeats=3, needs_softib=True)],
}
