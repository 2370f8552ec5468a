"""What the project holds itself to, judged on one run's medians."""

from collections.abc import Callable
from statistics import median

from report import OURS, Samples, markdown, number, paired_ratios

LARGEST = 4 << 20


class Medians:
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def of(self, measure: str, transport: str = OURS) -> float:
        return median(self.samples[measure][transport])

    def ratio(self, measure: str, peer: str) -> float:
        return median(paired_ratios(self.samples[measure][OURS], self.samples[measure][peer]))

    def to_better_peer(self, measure: str) -> float:
        return max(self.ratio(measure, peer) for peer in ("openib", "ucx"))

    def worst_growth(self) -> float:
        names = ("storm_instructions", "port_loss_instructions")
        return max(self.of(f"{name}:10000") / self.of(f"{name}:1000") for name in names)

    def worst_netpipe_size(self) -> float:
        sizes = {name for name in self.samples if name.startswith("netpipe_us/")}
        return max(map(self.to_better_peer, sizes or ["netpipe_us/1"]))


# The measure, whether the limit is an upper one, the limit, and the figure.
TARGETS: tuple[tuple[str, bool, float, Callable[[Medians], float]], ...] = (
    ("Own instructions, 8 bytes", True, 250, lambda m: m.of("own_instructions:8")),
    ("All instructions but the device's", True, 1350, lambda m: m.of("all_instructions:8")),
    ("8-byte latency / openib's", True, 0.9, lambda m: m.ratio("latency_us/8", "openib")),
    ("8-byte latency / UCX's", True, 1, lambda m: m.ratio("latency_us/8", "ucx")),
    ("NetPIPE / better peer, worst size", True, 1.05, Medians.worst_netpipe_size),
    (
        "NetPIPE / better peer, 4 MiB",
        True,
        1.02,
        lambda m: m.to_better_peer(f"netpipe_us/{LARGEST}"),
    ),
    ("Message rate / openib's", False, 1.2, lambda m: m.ratio("message_rate_per_us", "openib")),
    ("4 MiB / ib_read_bw's", False, 0.98, lambda m: m.ratio("largest_mb_per_s", "perftest")),
    (
        "The pingpong's latency / perftest's",
        True,
        1.1,
        lambda m: max(m.ratio(f"pingpong_{way}_us", "perftest") for way in ("write", "send")),
    ),
    ("Own instructions, idle", True, 60, lambda m: m.of("own_instructions:idle")),
    (
        "Idle with 1,000 peers / with 16",
        True,
        1,
        lambda m: m.of("idle_instructions:1000") / m.of("idle_instructions:16"),
    ),
    ("Work requests for a message", True, 1.05, lambda m: m.of("work_requests_per_message")),
    ("Pinned KiB, two rails", True, 4096, lambda m: m.of("pinned_kib_on_two_rails")),
    ("Stall after a port event, ms", True, 100, lambda m: m.of("stall_port_event_repair_ms")),
    ("Stall after silent loss, ms", True, 1500, lambda m: m.of("stall_silent_loss_repair_ms")),
    ("Wait of an event, ms", True, 10, lambda m: m.of("event_latency_ms")),
    ("Instructions for a peer, 10,000 peers / 1,000", True, 1.1, Medians.worst_growth),
    ("Heap bytes for a connected peer", True, 2048, lambda m: m.of("heap_bytes_per_peer")),
)


def table(samples: Samples) -> str:
    rows = [["target", "limit", "figure", "verdict"]]
    for name, is_upper, limit, find in TARGETS:
        bound = f"at {'most' if is_upper else 'least'} {limit}"
        try:
            figure = find(Medians(samples))
        except KeyError:
            rows.append([name, bound, "", "not measured"])
            continue
        is_met = figure <= limit if is_upper else figure >= limit
        rows.append([name, bound, number(figure), "met" if is_met else "MISSED"])
    return markdown(rows)
