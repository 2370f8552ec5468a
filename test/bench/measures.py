"""One repetition of each group of measurements. Each yields (transport, measure, value)."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import hostcost
from callgrind import Profile, read_profile
from launch import Launcher, parse_results
from transports import VERBS, BenchError, Transport
from turns import run_in_turns

Sample = tuple[str, str, float]
Group = Callable[[Launcher, Sequence[Transport]], Iterator[Sample]]

RAW_VERBS = "perftest"
COUNTED_ROUNDS = 100000
DEVICE_CALLS = "process_vm_readv,process_vm_writev,sched_yield"
EVENTS = 10
FLOOR_RUNS = 3
PEER_COUNTS = (100, 1000, 10000)
IDLE_CALLS = 4000  # as in scale.c
# The first and the last size, and round trips enough for a trial of a few milliseconds.
NETPIPE_RUNS = ((1, 1 << 13, 500), (1 << 14, 1 << 18, 100), (1 << 19, 4 << 20, 10))

# The measure, the fabric, and the softib command. Another path exists in each.
STALLS = (
    ("stall_port_event_repair_ms", "--adapters 2", "port 1/softib0:1 down"),
    ("stall_silent_loss_repair_ms", "--adapters 2", "cable 1/softib0:1 cut"),
    ("stall_port_event_migration_ms", "--ports 2", "port 1/softib0:1 down"),
    ("stall_silent_loss_migration_ms", "--ports 2", "cable 1/softib0:1 cut"),
)


def instructions(launcher: Launcher, transports: Sequence[Transport]) -> Iterator[Sample]:
    for what in ("8", "256", "4096", "idle"):
        for transport in transports:
            cost = hostcost.measure(
                launcher, transport, *(("idle", 8) if what == "idle" else ("blocking", int(what)))
            )
            yield transport.name, f"own_instructions:{what}", cost.own
            yield transport.name, f"all_instructions:{what}", cost.total
            for library, share in cost.by_library.items():
                yield transport.name, f"instructions_in:{what}/{library}", share


def race(
    launcher: Launcher, transports: Sequence[Transport], ranks: int, mode: str, options: str = ""
) -> Iterator[Sample]:
    script = f"exec {launcher.program('bench/speed')} {mode}"
    for transport, output in run_in_turns(launcher, transports, ranks, script, options).items():
        for name, value in parse_results(output):
            yield transport, name, value


def speed(launcher: Launcher, transports: Sequence[Transport]) -> Iterator[Sample]:
    for mode, ranks in (("pair", 2), ("windows", 2), ("group", 4)):
        yield from race(launcher, transports, ranks, mode)
    # Threads that spin on the one core of their rank would measure the scheduler.
    sharing = "--bind-to none --mca mpi_yield_when_idle 1"
    yield from race(launcher, transports, 2, "threads", sharing)


def netpipe(launcher: Launcher, transports: Sequence[Transport]) -> Iterator[Sample]:
    for first, last, repeats in NETPIPE_RUNS:
        command = f"NPopenmpi -p 0 -l {first} -u {last} -n {repeats} -o np.out"
        script = f'{command} >/dev/null && ([ "$OMPI_COMM_WORLD_RANK" != 0 ] || cat np.out)'
        for transport, output in run_in_turns(launcher, transports, 2, script).items():
            for size, mebibits_per_s, _ in map(str.split, output.splitlines()):
                microseconds = int(size) * 8 / (1 << 20) / float(mebibits_per_s) * 1e6
                yield transport, f"netpipe_us/{size}", microseconds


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


def floor_once(launcher: Launcher) -> Iterator[Sample]:
    typical_us, average_mib_per_s, size = 4, 3, 4 << 20
    for way, rings, program in (("write", "auto", "ib_write_lat"), ("send", "off", "ib_send_lat")):
        yield VERBS.name, f"pingpong_{way}_us", pingpong(launcher, rings)
        yield RAW_VERBS, f"pingpong_{way}_us", perftest(launcher, program, 8, typical_us)
    output = launcher.job(VERBS, 2, launcher.program("bench/speed"), "largest").stdout
    yield VERBS.name, "largest_mb_per_s", parse_results(output)[0][1]
    bandwidth = perftest(launcher, "ib_read_bw", size, average_mib_per_s)
    yield RAW_VERBS, "largest_mb_per_s", bandwidth * (1 << 20) / 1e6


def floor(launcher: Launcher, _: Sequence[Transport]) -> Iterator[Sample]:
    """perftest cannot take turns, so more runs must make up for the drift between them."""
    for _run in range(FLOOR_RUNS):
        yield from floor_once(launcher)


def fabric_counters(
    launcher: Launcher, transport: Transport, rounds: int, fabric: str = ""
) -> dict[str, int]:
    command = (launcher.program("bench/speed"), "count", "8", str(rounds), "softib stats")
    output = launcher.job(transport, 2, *command, fabric=fabric).stdout
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", output)}


def system_calls(launcher: Launcher, transport: Transport, rounds: int) -> int:
    """Of both ranks, but for those with which softib copies data and yields the processor."""
    strace = "strace -f --seccomp-bpf -c -U calls,name -o /dev/stdout -e".split()
    command = (launcher.program("bench/speed"), "count", "8", str(rounds), "true")
    output = launcher.job(transport, 2, *strace, f"trace=!{DEVICE_CALLS}", *command).stdout
    totals = re.findall(r"(\d+) total", output)
    if len(totals) != 2:
        raise BenchError(f"strace did not count both ranks:\n{output}")
    return sum(map(int, totals))


def copied_bytes(launcher: Launcher, transport: Transport, size: int, rounds: int) -> int:
    """By both ranks, through memcpy and its kin. softib has the kernel do its own copies."""
    dhat = "valgrind --tool=dhat --mode=copy --dhat-out-file=/dev/null --log-fd=1".split()
    command = (launcher.program("bench/speed"), "count", str(size), str(rounds), "true")
    output = launcher.job(transport, 2, *dhat, *command).stdout
    totals = re.findall(r"Total: +([\d,]+) bytes", output)
    return sum(int(total.replace(",", "")) for total in totals)


def work(launcher: Launcher, transports: Sequence[Transport]) -> Iterator[Sample]:
    """What the fabric and the kernel see of a small message: two jobs differ by messages alone."""
    messages = 2 * COUNTED_ROUNDS
    for transport in transports:
        short = fabric_counters(launcher, transport, COUNTED_ROUNDS)
        long = fabric_counters(launcher, transport, 2 * COUNTED_ROUNDS)
        for name in ("work_requests", "completions"):
            yield transport.name, f"{name}_per_message", (long[name] - short[name]) / messages

        calls = [system_calls(launcher, transport, n * COUNTED_ROUNDS) for n in (1, 2)]
        yield transport.name, "system_calls_per_message", max(calls[1] - calls[0], 0) / messages

        for size, rounds in ((4096, 2000), (65536, 200)):
            copied = [copied_bytes(launcher, transport, size, n * rounds) for n in (1, 2)]
            copies = max(copied[1] - copied[0], 0) / (2 * rounds * size)
            yield transport.name, f"copies_per_message/{size}", copies

        both_ranks = fabric_counters(launcher, transport, 1000, "--adapters 2")["registered_bytes"]
        yield transport.name, "pinned_kib_on_two_rails", both_ranks / 2 / 1024


def recovery(launcher: Launcher, _: Sequence[Transport]) -> Iterator[Sample]:
    stall = [sys.executable, str(Path(__file__).with_name("stall.py")), str(launcher.build)]
    for name, fabric, fault in STALLS:
        result = launcher.run([*stall, *fault.split()], fabric)
        if not re.search(r" (repairs|migrations)=[1-9]", result.stderr):
            raise BenchError(f"the fault of {name} met no traffic:\n{result.stderr}")
        yield VERBS.name, name, parse_results(result.stdout)[0][1]

    program = launcher.program("bench/event-latency")
    result = launcher.job(VERBS, 2, "--bind-to", "none", program, str(EVENTS), fabric="--ports 2")
    for name, value in parse_results(result.stdout):
        yield VERBS.name, name, value


def hub_profiles(launcher: Launcher, peers: int, *mode: str) -> list[Profile]:
    """Of the two phases."""
    with tempfile.TemporaryDirectory() as folder:
        callgrind = "valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no"
        scale = [launcher.program("bench/scale"), str(peers), *mode]
        patient = replace(launcher, job_seconds=600)
        patient.run_alone([*callgrind.split(), f"--callgrind-out-file={folder}/phase", *scale])
        return [read_profile(Path(folder, f"phase.{phase}")) for phase in (1, 2)]


def scale(launcher: Launcher, _: Sequence[Transport]) -> Iterator[Sample]:
    heap = {}
    for peers in PEER_COUNTS:
        results = dict(
            parse_results(launcher.run_alone([launcher.program("bench/scale"), str(peers)]).stdout)
        )
        heap[peers] = results["heap_kib"] * 1024
        yield from ((VERBS.name, f"{name}:{peers}", value) for name, value in results.items())
        for phase, profile in zip(("storm", "port_loss"), hub_profiles(launcher, peers)):
            yield VERBS.name, f"{phase}_instructions:{peers}", profile.outside("softib") / peers
    few, many = min(heap), max(heap)
    yield VERBS.name, "heap_bytes_per_peer", (heap[many] - heap[few]) / (many - few)
    for peers in (16, 1000):
        idle = hub_profiles(launcher, peers, "idle")[1]
        yield VERBS.name, f"idle_instructions:{peers}", idle.by_library["scale"] // IDLE_CALLS


GROUPS: dict[str, Group] = {
    group.__name__: group
    for group in (instructions, speed, netpipe, floor, work, recovery, scale)
}
NEED_SOFTIB = {"instructions", "work", "recovery", "scale"}
RUN_ONCE = {"instructions", "work", "scale"}
