"""The groups that count: instructions, work requests, system calls, copies and memory."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import hostcost
from callgrind import Profile, read_profile
from launch import Launcher, parse_results
from stage import Group, Sample, Stage, Stages, Task
from transports import LEAN, NO_RINGS, OPENIB, UCX, VERBS, XRC, BenchError, Transport

COUNTED_ROUNDS = 100000
DEVICE_CALLS = "process_vm_readv,process_vm_writev,sched_yield"
PEER_COUNTS = (100, 1000, 10000)
IDLE_CALLS = 4000  # as in scale.c

# By the end of the measure's name.
MESSAGES = {"8": ("blocking", 8), "256": ("blocking", 256), "window": ("window", 8)}
IDLE = {"idle": ("idle", 8)}
LARGE = {"4096": ("blocking", 4096)}
WITH_THREADS = {"threads": ("blocking", 8)}
MATCHES = {"behind": ("behind", 8), "alone": ("alone", 8)}


def count(
    stage: Stage, transport: Transport, cases: dict[str, tuple[str, int]]
) -> Iterator[Sample]:
    costs = hostcost.measure(stage.launcher, transport, list(cases.values()), cases is WITH_THREADS)
    for what, cost in zip(cases, costs):
        yield transport.name, f"{stage.prefix}own_instructions:{what}", cost.own
        yield transport.name, f"{stage.prefix}driving_instructions:{what}", cost.with_provider
        yield transport.name, f"{stage.prefix}all_instructions:{what}", cost.total
        for library, share in cost.by_library.items():
            yield transport.name, f"{stage.prefix}instructions_in:{what}/{library}", share


def instructions(stages: Stages) -> Iterator[Task]:
    for stage, transports in stages.headline():
        yield from (partial(count, stage, transport, MESSAGES | IDLE) for transport in transports)
    connectx = stages.system.on_connectx()
    for stage, variants, cases in (
        (connectx, [VERBS, LEAN], MATCHES),
        (connectx, [XRC], MESSAGES),
        (connectx, [VERBS, NO_RINGS], WITH_THREADS),
        (stages.system, [VERBS], MESSAGES | LARGE | IDLE),
    ):
        yield from (partial(count, stage, transport, cases) for transport in stage.cast(*variants))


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


def work_of(launcher: Launcher, transport: Transport) -> Iterator[Sample]:
    """What the fabric and the kernel see of a small message: two jobs differ by messages alone."""
    messages = 2 * COUNTED_ROUNDS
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


def work(stages: Stages) -> Iterator[Task]:
    for transport in stages.system.cast(VERBS, OPENIB, UCX):
        yield partial(work_of, stages.system.launcher, transport.with_options("--bind-to none"))


def hub_profiles(launcher: Launcher, peers: int, *mode: str) -> list[Profile]:
    """Of the two phases."""
    with tempfile.TemporaryDirectory() as folder:
        callgrind = "valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no"
        scale = [launcher.program("bench/scale"), str(peers), *mode]
        patient = replace(launcher, job_seconds=600)
        patient.run_alone([*callgrind.split(), f"--callgrind-out-file={folder}/phase", *scale])
        return [read_profile(Path(folder, f"phase.{phase}")) for phase in (1, 2)]


def peers_at_rest(launcher: Launcher) -> Iterator[Sample]:
    for peers in (16, 1000):
        idle = hub_profiles(launcher, peers, "idle")[1]
        yield VERBS.name, f"idle_instructions:{peers}", idle.by_library["scale"] // IDLE_CALLS


def peers_counted(launcher: Launcher, peers: int) -> Iterator[Sample]:
    for phase, profile in zip(("storm", "port_loss"), hub_profiles(launcher, peers)):
        yield VERBS.name, f"{phase}_instructions:{peers}", profile.outside(hostcost.MODEL) / peers


def peers_timed(launcher: Launcher) -> Iterator[Sample]:
    heap = {}
    for peers in PEER_COUNTS:
        output = launcher.run_alone([launcher.program("bench/scale"), str(peers)]).stdout
        results = dict(parse_results(output))
        heap[peers] = results["heap_kib"] * 1024
        yield from ((VERBS.name, f"{name}:{peers}", value) for name, value in results.items())
    few, many = min(heap), max(heap)
    yield VERBS.name, "heap_bytes_per_peer", (heap[many] - heap[few]) / (many - few)


def scale_counts(stages: Stages) -> Iterator[Task]:
    """The longest first, as they run side by side."""
    for peers in reversed(PEER_COUNTS):
        yield partial(peers_counted, stages.system.launcher, peers)
    yield partial(peers_at_rest, stages.system.launcher)


def scale(stages: Stages) -> Iterator[Task]:
    yield partial(peers_timed, stages.system.launcher)


def once(tasks: Callable[[Stages], Iterator[Task]], ignores_load: bool = False) -> Group:
    return Group(tasks, most_repeats=1, needs_softib=True, ignores_load=ignores_load)


GROUPS = {
    "scale": [once(scale_counts, ignores_load=True), once(scale)],
    "instructions": [once(instructions, ignores_load=True)],
    "work": [once(work)],
}
