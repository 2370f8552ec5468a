"""The tables that are published. Every row names its targets, or says that it has none."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import targets
from samples import MISSING, Results, cell, markdown
from stage import FOR_LEAN, NEWEST
from targets import NETPIPE_SIZES, OURS, POWERS_OF_TWO
from transports import TRANSPORTS

NOT_RUN = "–"
HEADLINE = ("verbs", "verbs-no-rings", "lean", "lean-no-rings", "ucx-mlx5")
BTLS, LEANS = ("verbs", "verbs-no-rings"), ("lean", "lean-no-rings")
SIZES = {8: "8 bytes", 256: "256 bytes", 4096: "4 KiB", 65536: "64 KiB", 4 << 20: "4 MiB"}


@dataclass(frozen=True)
class Row:
    label: str
    measure: str
    only: Collection[str] | None = None  # the columns in which it is measured, if not all
    unit: float = 1

    def has(self, column: str) -> bool:
        return self.only is None or column in self.only

    def cell(self, results: Results, transport: str, shows_range: bool = False) -> str:
        values = [value / self.unit for value in results.values(self.measure, transport)]
        return cell(values, shows_range) if self.has(transport) else NOT_RUN


def figures(transports: Sequence[str], rows: Sequence[Row], results: Results) -> str:
    """One column for each transport."""
    head = ["", *(TRANSPORTS[name].title for name in transports), "Targets"]
    body = [
        [
            row.label,
            *(row.cell(results, name, len(transports) == 1) for name in transports),
            targets.numbers_of([row.measure], transports),
        ]
        for row in rows
    ]
    return markdown([head, *body])


# A column's title, the prefix of its measures, and the peer.
PEERS = {
    "openib": ("to openib", "", "openib"),
    "ucx": ("to UCX", "", "ucx"),
    "newest": ("to the newest UCX", NEWEST, "ucx"),
    "perftest": ("to perftest", "", "perftest"),
}


def ratios(columns: Sequence[str], rows: Sequence[Row], results: Results) -> str:
    """Our figure, and its ratio to each peer's."""

    def line(row: Row) -> list[str]:
        cells = [cell(results.values(row.measure, OURS), shows_range=False)]
        for column in columns:
            _, prefix, peer = PEERS[column]
            values = results.ratios(prefix + row.measure, OURS, peer)
            cells.append(cell(values) if row.has(column) else NOT_RUN)
        shown = [OURS, *(PEERS[column][2] for column in columns)]
        return [row.label, *cells, targets.numbers_of([row.measure], shown)]

    head = ["", "btl-verbs", *(PEERS[column][0] for column in columns), "Targets"]
    return markdown([head, *map(line, rows)])


def worst_sizes(results: Results) -> str:
    def line(label: str, family: str, sizes: Sequence[int], ours: str, *peers: str) -> list[str]:
        found = [
            (results.ratios(f"{family}/{size}", ours, peer), size, peer)
            for size in sizes
            for peer in peers
        ]
        cells = [MISSING] * 3
        if all(values for values, _, _ in found):
            values, size, peer = max(found, key=lambda entry: median(entry[0]))
            cells = [f"{size:,}", TRANSPORTS[peer].title, cell(values)]
        return [label, *cells, targets.numbers_of([f"{family}/{sizes[0]}"], [ours, *peers])]

    from_zero = (0, *POWERS_OF_TWO)
    shared = ("lean-shared-memory", "ob1-shared-memory")
    return markdown(
        [
            ["", "Worst size, bytes", "Beside", "Ratio of times", "Targets"],
            line("NetPIPE", "netpipe_us", NETPIPE_SIZES, OURS, "openib", "ucx"),
            line("Lean PML over verbs", "pml_latency_us", from_zero, "lean", OURS),
            line("Lean PML over shared memory", "pml_latency_us", from_zero, *shared),
        ]
    )


def host_work(prefix: str) -> list[Row]:
    count, time = f"{prefix}mlx5_all_instructions", f"{prefix}mlx5_ns"
    return [
        Row("Instructions, 8 bytes", f"{count}:8"),
        Row("Instructions, 256 bytes", f"{count}:256"),
        Row("Instructions, 8 bytes in a window of 64", f"{count}:window"),
        Row("Instructions, an empty `MPI_Iprobe`", f"{count}:idle"),
        Row("Nanoseconds, 8 bytes", f"{time}_blocking/8"),
        Row("Nanoseconds, 256 bytes", f"{time}_blocking/256"),
        Row("Nanoseconds, 8 bytes in a window of 64", f"{time}_window/8"),
    ]


def time_ratios(results: Results) -> str:
    def line(label: str, peer: str, prefixes: tuple[str, str] = ("", "")) -> list[str]:
        measures = [f"{prefix}mlx5_ns_blocking/8" for prefix in prefixes]
        cells = [
            cell(results.ratios(measure, ours, peer))
            for measure, pair in zip(measures, (BTLS, LEANS))
            for ours in pair
        ]
        return [label, *cells, targets.numbers_of(measures, [*BTLS, *LEANS, peer])]

    return markdown(
        [
            ["Time for 8 bytes", *(TRANSPORTS[name].title for name in HEADLINE[:-1]), "Targets"],
            line("to openib's", "openib"),
            line("to UCX's `rc_mlx5`", "ucx-mlx5"),
            line("to the newest UCX's `rc_mlx5`", "ucx-mlx5", (NEWEST, FOR_LEAN)),
        ]
    )


def readme(results: Results) -> str:
    columns = ("verbs", "verbs-no-rings", "lean", "ucx-mlx5", "openib")
    rows = [
        Row(f"{name}, Open MPI {host}", f"{prefix}mlx5_{measure}", only)
        for name, measure in (
            ("Instructions", "all_instructions:8"),
            ("Nanoseconds inside the calls", "ns_blocking/8"),
        )
        for host, prefix, only in (
            ("4.1", "", None),
            ("5.0.11", NEWEST, (*BTLS, "ucx-mlx5")),
            ("5.0.7", FOR_LEAN, (*LEANS, "ucx-mlx5")),
        )
    ]
    head = ["One 8-byte send and receive", *(TRANSPORTS[name].title for name in columns)]
    body = [[row.label, *(row.cell(results, name) for name in columns)] for row in rows]
    pinned = partial(PINNED.cell, results)
    port, silent = (row.cell(results, OURS) for row in (RECOVERY[0], RECOVERY[2]))
    return (
        f"{markdown([head, *body])}\n"
        f"On softib's own verbs, a rank with one peer on two rails pins {pinned(OURS)} MiB, where"
        f" openib pins {pinned('openib')}\nand UCX's `rc_verbs` {pinned('ucx')}.\n"
        f"With a second adapter, traffic pauses for {port} ms when a port goes down, and for"
        f" {silent} ms when a path drops\npackets in silence."
        " A real adapter [may take longer](docs/adapters.md#timeouts).\n"
    )


def scale(results: Results) -> str:
    counts = (100, 1000, 10000)

    def line(row: Row) -> list[str]:
        rows = [replace(row, measure=f"{row.measure}:{peers}") for peers in counts]
        cells = [each.cell(results, OURS) for each in rows]
        return [row.label, *cells, targets.numbers_of([each.measure for each in rows], [OURS])]

    return markdown([["Peers", *(f"{n:,}" for n in counts), "Targets"], *map(line, SCALE)])


def setup(results: Results) -> str:
    return markdown([["Part", "What was used"], *([*row] for row in results.setup.items())])


VARIANTS = [
    Row("All, 8 bytes", "mlx5_all_instructions:8"),
    Row("All, 256 bytes", "mlx5_all_instructions:256"),
    Row("All, with `MPI_THREAD_MULTIPLE`", "mlx5_all_instructions:threads", BTLS),
    Row("Ours and the provider's, 8 bytes", "mlx5_driving_instructions:8"),
    Row("The same with `MPI_THREAD_MULTIPLE`", "mlx5_driving_instructions:threads", BTLS),
    Row("Nanoseconds, 8 bytes", "mlx5_ns_blocking/8", (*BTLS, "verbs-direct-off")),
]
PLAIN = [
    *(Row(f"Own, {SIZES[size]}", f"own_instructions:{size}") for size in (8, 256, 4096)),
    Row("Own, an empty `MPI_Iprobe`", "own_instructions:idle"),
    Row("All but the device's, 8 bytes", "all_instructions:8"),
]
PINNED = Row("Pinned with one peer on two rails, MiB", "pinned_kib_on_two_rails", unit=1024)
WORK = [
    Row("Work requests for an 8-byte message, ACKs included", "work_requests_per_message"),
    Row("Completions for an 8-byte message", "completions_per_message"),
    Row("System calls for an 8-byte message", "system_calls_per_message"),
    Row("`memcpy` passes over a 4 KiB message", "copies_per_message/4096"),
    Row("`memcpy` passes over a 64 KiB message", "copies_per_message/65536"),
    PINNED,
    Row("Resident, MiB", "resident_kib", unit=1024),
]
QUEUES = [
    Row("Instructions for a receive, behind no message", "mlx5_all_instructions:alone"),
    Row("The same behind 10,000 of another peer", "mlx5_all_instructions:behind"),
    *(
        row
        for kind, name in (("sends", "outstanding sends"), ("unexpected", "unexpected messages"))
        for row in (
            Row(f"A million {name}, MiB", f"backlog_{kind}_kib:1000000", unit=1024),
            Row("Time for one of them, µs", f"backlog_{kind}_us:1000000"),
            Row("Time for one of 100,000, µs", f"backlog_{kind}_us:100000"),
        )
    ),
]
OLD = ("openib", "ucx")
TIMES = [
    *(Row(f"Latency, {name}", f"latency_us/{size}") for size, name in SIZES.items()),
    Row("Fresh buffers, 32 KiB", "fresh_latency_us/32768", OLD),
    Row("Fresh buffers, 64 KiB", "fresh_latency_us/65536"),
    Row("Fresh buffers, 128 KiB", "fresh_latency_us/131072", OLD),
    *(Row(f"NetPIPE, {SIZES[size]}", f"netpipe_us/{size}", OLD) for size in (8, 4096, 4 << 20)),
    Row("Put and flush", "put_us", OLD),
    Row("Get and flush", "get_us", OLD),
    Row("Fetch-and-add", "atomic_us", OLD),
    Row("All-to-all, four ranks", "all_to_all_us", OLD),
    Row("First contact", "first_contact_us"),
]
RATES = [
    Row("Small messages, per µs", "message_rate_per_us"),
    Row("From three ranks to one, per µs", "many_to_one_per_us", OLD),
    *(Row(f"MB/s at {SIZES[size]}", f"bandwidth_mb_per_s/{size}") for size in (65536, 4 << 20)),
]
FLOOR = [
    Row("The pingpong with rings, µs, beside `ib_write_lat`", "pingpong_write_us"),
    Row("The pingpong without, µs, beside `ib_send_lat`", "pingpong_send_us"),
    Row("MPI at 4 MiB, MB/s, beside `ib_read_bw`", "largest_mb_per_s"),
]
THREADS = [
    Row(f"{host}, {receive}", f"{prefix}threads{kind}_rate_per_us")
    for host, prefix in (("5.0", NEWEST), ("4.1", ""), ("4.1 under `chrt -b 0`", "batch_"))
    for receive, kind in (("`MPI_Recv`", ""), ("`MPI_Irecv` and `MPI_Wait`", "_irecv"))
]
RECOVERY = [
    Row("A port goes down: repair on another adapter", "stall_port_event_repair_ms"),
    Row("A port goes down: APM to the other port", "stall_port_event_migration_ms"),
    Row("A cable drops packets in silence: repair", "stall_silent_loss_repair_ms"),
    Row("A cable drops packets in silence: APM", "stall_silent_loss_migration_ms"),
    Row("A device event waits for a rank that is inside MPI", "event_latency_ms"),
]
SCALE = [
    *(
        row
        for phase, name in (("storm", "Connecting"), ("port_loss", "Losing the port"))
        for row in (
            Row(f"{name}: instructions for each peer", f"{phase}_instructions"),
            Row(f"{name}: processor time for each peer, µs", f"{phase}_us_per_peer"),
            Row(f"{name}: virtual time for all, ms", f"{phase}_virtual_ms"),
        )
    ),
    Row("Heap, MiB", "heap_kib", unit=1024),
    Row("Pinned on both adapters, MiB", "pinned_kib", unit=1024),
]
PEER_COSTS = [
    Row("Heap for a connected peer, bytes", "heap_bytes_per_peer"),
    Row("Instructions for an idle progress call, 16 peers", "idle_instructions:16"),
    Row("The same with 1,000 peers", "idle_instructions:1000"),
]

# By the name that a page gives in its marker: see publish.py.
TABLES: dict[str, Callable[[Results], str]] = {
    "setup": setup,
    "headline": partial(figures, (*HEADLINE, "ucx", "openib"), host_work("")),
    "headline-newest": partial(figures, (*BTLS, "ucx-mlx5"), host_work(NEWEST)),
    "headline-newest-lean": partial(figures, (*LEANS, "ucx-mlx5"), host_work(FOR_LEAN)),
    "time-ratios": time_ratios,
    "variants": partial(figures, (*BTLS, "verbs-xrc", "verbs-direct-off"), VARIANTS),
    "plain": partial(figures, (OURS,), PLAIN),
    "work": partial(figures, (OURS, *OLD), WORK),
    "queues": partial(figures, (OURS, "lean"), QUEUES),
    "times": partial(ratios, (*OLD, "newest"), TIMES),
    "worst-sizes": worst_sizes,
    "rates": partial(ratios, (*OLD, "newest"), RATES),
    "floor": partial(ratios, ("perftest",), FLOOR),
    "threads": partial(ratios, ("ucx",), THREADS),
    "recovery": partial(figures, (OURS,), RECOVERY),
    "scale": scale,
    "peer-costs": partial(figures, (OURS,), PEER_COSTS),
    "targets": targets.table,
    "readme": readme,
}
