"""What the project holds itself to, judged on one run's medians."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from statistics import StatisticsError, median

from samples import MISSING, Results, markdown, number

OURS, LARGEST = "verbs", 4 << 20
POWERS_OF_TWO = [1 << power for power in range(23)]
# NetPIPE's sizes: the powers of two, and halfway between them within each of its runs.
NETPIPE_SIZES = POWERS_OF_TWO + [3 << power for power in range(21) if power not in (12, 17)]

Series = tuple[str, str]  # a measure, and the transport that it was taken on


@dataclass(frozen=True)
class Figure:
    sources: tuple[Series, ...]
    find: Callable[[Results], float]  # raises StatisticsError if a sample is missing


def value(measure: str, transport: str = OURS) -> Figure:
    return Figure(
        ((measure, transport),), lambda results: median(results.values(measure, transport))
    )


def ratio(measure: str, peer: str, ours: str = OURS) -> Figure:
    return Figure(
        ((measure, ours), (measure, peer)),
        lambda results: median(results.ratios(measure, ours, peer)),
    )


def combine(how: Callable[[list[float]], float], figures: Sequence[Figure]) -> Figure:
    return Figure(
        tuple(series for figure in figures for series in figure.sources),
        lambda results: how([figure.find(results) for figure in figures]),
    )


def highest(*figures: Figure) -> Figure:
    return combine(max, figures)


def quotient(first: str, second: str, transport: str = OURS) -> Figure:
    return combine(lambda f: f[0] / f[1], (value(first, transport), value(second, transport)))


def added_by_threads(transport: str) -> Figure:
    counts = [value(f"mlx5_driving_instructions:{what}", transport) for what in ("threads", "8")]
    return combine(lambda f: f[0] - f[1], counts)


def to_better_peer(*sizes: int) -> Figure:
    return highest(*(ratio(f"netpipe_us/{n}", peer) for n in sizes for peer in ("openib", "ucx")))


def lean_to_ucx(measure: str, transport: str = "lean") -> Figure:
    return ratio(measure, "ucx-mlx5", transport)


def lean_to_ob1(lean: str, ob1: str) -> Figure:
    return highest(*(ratio(f"pml_latency_us/{size}", ob1, lean) for size in (0, *POWERS_OF_TWO)))


@dataclass(frozen=True)
class Target:
    name: str
    bound: str  # a key of BOUNDS
    limit: float
    figure: Figure


BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "at most": lambda figure, limit: figure <= limit,
    "at least": lambda figure, limit: figure >= limit,
    "below": lambda figure, limit: figure < limit,
}


def at_most(limit: float, name: str, figure: Figure) -> Target:
    return Target(name, "at most", limit, figure)


def at_least(limit: float, name: str, figure: Figure) -> Target:
    return Target(name, "at least", limit, figure)


def below(limit: float, name: str, figure: Figure) -> Target:
    return Target(name, "below", limit, figure)


SMALL, NEWEST_SMALL = "mlx5_all_instructions:8", "for_lean_mlx5_all_instructions:8"
WITH_RINGS = at_most(1400, "Instructions, 8 bytes, real provider, rings", value(SMALL))
WITHOUT_RINGS = at_most(1550, "The same without rings", value(SMALL, "verbs-no-rings"))
OWN_CODE = at_most(250, "Own instructions on plain verbs, 8 bytes", value("own_instructions:8"))

UNDER_OB1 = (
    WITH_RINGS,
    WITHOUT_RINGS,
    at_most(
        100,
        "Instructions that `MPI_THREAD_MULTIPLE` adds to ours and the provider's, rings or not",
        highest(added_by_threads(OURS), added_by_threads("verbs-no-rings")),
    ),
    at_most(
        0.95,
        "Instructions, 256 bytes, to UCX's `rc_mlx5`",
        ratio("mlx5_all_instructions:256", "ucx-mlx5"),
    ),
    at_most(
        0.7, "Time inside the calls, 8 bytes, to openib's", ratio("mlx5_ns_blocking/8", "openib")
    ),
    at_most(
        1,
        "Fresh buffers, worst of 32, 64 and 128 KiB, time to UCX's",
        highest(*(ratio(f"fresh_latency_us/{kib << 10}", "ucx") for kib in (32, 64, 128))),
    ),
    at_most(
        1,
        "Put or get with flush, the worse, time to openib's",
        highest(ratio("put_us", "openib"), ratio("get_us", "openib")),
    ),
    at_least(
        1,
        "Eight threads on Open MPI 5, the worse kind of receive, rate to UCX's",
        combine(min, [ratio(f"newest_threads{k}_rate_per_us", "ucx") for k in ("", "_irecv")]),
    ),
    at_most(1.05, "NetPIPE, worst size, to the better peer", to_better_peer(*NETPIPE_SIZES)),
    at_most(1.02, "NetPIPE, 4 MiB, to the better peer", to_better_peer(LARGEST)),
    OWN_CODE,
    at_most(1350, "All instructions but the device's, 8 bytes", value("all_instructions:8")),
    at_most(60, "Own instructions on plain verbs, idle", value("own_instructions:idle")),
    at_most(0.9, "8-byte latency, to openib's", ratio("latency_us/8", "openib")),
    at_most(1, "8-byte latency, to UCX's", ratio("latency_us/8", "ucx")),
    at_least(1.2, "Message rate, to openib's", ratio("message_rate_per_us", "openib")),
    at_least(0.98, "Bandwidth at 4 MiB, to `ib_read_bw`'s", ratio("largest_mb_per_s", "perftest")),
    at_most(
        1.1,
        "The pingpong's latency, rings or not, to perftest's",
        highest(*(ratio(f"pingpong_{way}_us", "perftest") for way in ("write", "send"))),
    ),
    at_most(1.05, "Work requests for a message", value("work_requests_per_message")),
    at_most(4096, "Pinned KiB, two rails", value("pinned_kib_on_two_rails")),
    at_most(100, "Stall after a port event, ms", value("stall_port_event_repair_ms")),
    at_most(1500, "Stall after silent loss, ms", value("stall_silent_loss_repair_ms")),
    at_most(10, "Wait of an event, ms", value("event_latency_ms")),
    at_most(
        1.1,
        "Instructions for a peer, 10,000 peers to 1,000",
        highest(
            *(
                quotient(f"{phase}_instructions:10000", f"{phase}_instructions:1000")
                for phase in ("storm", "port_loss")
            )
        ),
    ),
    at_most(
        1,
        "Instructions for an idle progress call, 1,000 peers to 16",
        quotient("idle_instructions:1000", "idle_instructions:16"),
    ),
    at_most(2048, "Heap bytes for a connected peer", value("heap_bytes_per_peer")),
)

QUEUES = ("backlog_sends", "backlog_unexpected")
UNDER_LEAN = (
    at_most(0.77, "instructions, 8 bytes, rings, to UCX's `rc_mlx5`", lean_to_ucx(SMALL)),
    at_most(0.9, "the same without rings", lean_to_ucx(SMALL, "lean-no-rings")),
    below(1, "the same with rings, to the newest UCX", lean_to_ucx(NEWEST_SMALL)),
    below(1, "the same without rings", lean_to_ucx(NEWEST_SMALL, "lean-no-rings")),
    at_most(
        0.85, "instructions, a window of 64, to UCX's", lean_to_ucx("mlx5_all_instructions:window")
    ),
    at_most(0.85, "time inside the calls, 8 bytes, to UCX's", lean_to_ucx("mlx5_ns_blocking/8")),
    at_most(
        1,
        "instructions, an empty `MPI_Iprobe`, to UCX's",
        lean_to_ucx("mlx5_all_instructions:idle"),
    ),
    at_most(
        1.5,
        "a match behind 10,000 unexpected messages, to one behind none",
        quotient("mlx5_all_instructions:behind", "mlx5_all_instructions:alone", "lean"),
    ),
    at_most(1.05, "worst size over verbs, time to ob1's", lean_to_ob1("lean", OURS)),
    at_most(
        1.05,
        "worst size over shared memory, time to ob1's",
        lean_to_ob1("lean-shared-memory", "ob1-shared-memory"),
    ),
    at_most(
        1,
        "memory for a million sends or unexpected messages, to ob1's",
        highest(*(ratio(f"{queue}_kib:1000000", OURS, "lean") for queue in QUEUES)),
    ),
    at_most(
        1.5,
        "time for one of a million such, to one of 100,000",
        highest(*(quotient(f"{q}_us:1000000", f"{q}_us:100000", "lean") for q in QUEUES)),
    ),
)

TARGETS = (*UNDER_OB1, *(replace(t, name=f"Lean PML: {t.name}") for t in UNDER_LEAN))


def judge(target: Target, results: Results) -> tuple[str, str]:
    """The figure, and the verdict."""
    try:
        figure = target.figure.find(results)
    except StatisticsError:
        return MISSING, "not measured"
    if BOUNDS[target.bound](figure, target.limit):
        return number(figure), "met"
    # A narrow miss must not be rounded to its limit.
    is_narrow = number(figure) == number(target.limit)
    return f"{figure:,.3f}" if is_narrow else number(figure), "**missed**"


def numbers_of(measures: Collection[str], shown: Collection[str]) -> str:
    """The targets that rest on one of these measures, as taken on the transports shown."""

    def rests_on(target: Target, measure: str) -> bool:
        transports = {transport for name, transport in target.figure.sources if name == measure}
        return bool(transports) and transports <= set(shown)

    found = (n for n, t in enumerate(TARGETS, 1) if any(rests_on(t, each) for each in measures))
    return ", ".join(map(str, found)) or "none"


def table(results: Results) -> str:
    rows = [
        [str(place), target.name, f"{target.bound} {target.limit:,}", *judge(target, results)]
        for place, target in enumerate(TARGETS, 1)
    ]
    return markdown([["", "Target", "Limit", "Figure", "Verdict"], *rows])
