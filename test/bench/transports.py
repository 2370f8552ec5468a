"""The transports that are measured, and the proof that a job ran over the one that it names."""

import re
from dataclasses import dataclass, replace

STATS_PREFIX = "btl_verbs stats: "
PROVIDER = ("libmlx5", "libibverbs")


class BenchError(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Transport:
    name: str
    title: str
    libraries: tuple[str, ...]  # how the file names of its own code begin
    pml: str
    options: str  # for mpirun; they leave it no other transport to fall back on
    fabric: str = ""  # for `softib run`
    # The component's alone. None and "" accept whatever ran.
    has_rings: bool | None = None
    qp_type: str = ""
    post: str = ""
    # UCX's alone: the transport that must carry tagged messages.
    lane: str = ""

    @property
    def is_ours(self) -> bool:
        return self.libraries == VERBS.libraries

    def mpirun_options(self) -> list[str]:
        return ["--mca", "pml", self.pml, "--mca", "pml_base_verbose", "10", *self.options.split()]

    def with_options(self, options: str) -> "Transport":
        return replace(self, options=f"{self.options} {options}")


def ucx(name: str, lane: str, options: str) -> Transport:
    return Transport(
        name,
        f"UCX `{lane}`",
        ("mca_pml_ucx", "libucp", "libuct", "libucs"),
        "ucx",
        "--mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"
        f" -x UCX_LOG_LEVEL=info -x UCX_LOG_FILE=stderr {options}",
        lane=lane,
    )


def without_rings(transport: Transport) -> Transport:
    """As on a ConnectX whose firmware does not promise the order that rings need."""
    return replace(
        transport,
        name=f"{transport.name}-no-rings",
        title=f"{transport.title}, no rings",
        fabric="--promise-order no",
        has_rings=False,
    )


def over_xrc(transport: Transport) -> Transport:
    return replace(
        transport.with_options("--mca btl_verbs_transport xrc"),
        name=f"{transport.name}-xrc",
        title=f"{transport.title}, XRC",
        has_rings=False,
        qp_type="xrc",
    )


def over_shared_memory(transport: Transport) -> Transport:
    return Transport(
        f"{transport.pml}-shared-memory",
        f"{transport.pml} over shared memory",
        ("mca_btl_vader", "mca_btl_sm"),
        transport.pml,
        "--mca btl self,vader",
    )


VERBS = Transport(
    "verbs",
    "btl-verbs",
    ("mca_btl_verbs",),
    "ob1",
    "--mca btl self,verbs --mca osc rdma --mca btl_verbs_stats 1",
    has_rings=True,
    qp_type="rc",
)
LEAN = replace(VERBS, name="lean", title="lean PML", pml="lean")
NO_RINGS, LEAN_NO_RINGS, XRC = without_rings(VERBS), without_rings(LEAN), over_xrc(VERBS)
INDIRECT = replace(
    VERBS.with_options("--mca btl_verbs_direct off"),
    name="verbs-direct-off",
    title="btl-verbs, direct path off",
    post="verbs",
)
OB1_SHARED, LEAN_SHARED = over_shared_memory(VERBS), over_shared_memory(LEAN)
OPENIB = Transport(
    "openib",
    "openib",
    ("mca_btl_openib",),
    "ob1",
    "--mca btl self,openib --mca osc rdma --mca btl_openib_allow_ib 1"
    " --mca btl_openib_use_eager_rdma 1 --mca btl_openib_max_inline_data 220"
    # A rank's warning now and then hangs the mpirun of 4.1.4.
    " --mca btl_openib_warn_no_device_params_found 0",
)
UCX = ucx("ucx", "rc_verbs", "-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_IB_MLX5_DEVX=n")
UCX_MLX5 = ucx("ucx-mlx5", "rc_mlx5", "-x UCX_TLS=rc_mlx5,ud_mlx5,self -x UCX_IB_MLX5_DEVX=n")
TRANSPORTS = {
    transport.name: transport
    for transport in (
        *(VERBS, NO_RINGS, XRC, INDIRECT, LEAN, LEAN_NO_RINGS),
        *(OPENIB, UCX, UCX_MLX5, OB1_SHARED, LEAN_SHARED),
    )
}


def stats_lines(log: str) -> list[dict[str, str]]:
    lines = re.findall(f"{STATS_PREFIX}(.*)", log)
    return [dict(re.findall(r"(\S+)=(\S*)", line)) for line in lines]


def find_fault_in_stats(transport: Transport, stats: list[dict[str, str]], ranks: int) -> str:
    if len(stats) != ranks:
        return "the component did not run in every rank"
    for word, wanted in (("transport", transport.qp_type), ("post", transport.post)):
        if wanted and {rank.get(word) for rank in stats} != {wanted}:
            return f"not every rank has {word}={wanted}"
    in_rings = sum(int(rank["ring_sends"]) for rank in stats)
    if transport.has_rings is not None and transport.has_rings != (in_rings > 0):
        return f"{in_rings} messages went through rings"
    return ""


def find_fault(transport: Transport, log: str, ranks: int) -> str:
    if set(re.findall(r"select: component (\w+) selected", log)) != {transport.pml}:
        return f"the PML was not {transport.pml}"
    if transport.lane:
        lanes = {lane for tag in re.findall(r"tag\(([^)]*)\)", log) for lane in tag.split()}
        if {lane.split("/")[0] for lane in lanes} - {"self"} != {transport.lane}:
            return f"UCX's lanes were {sorted(lanes)}"
    return find_fault_in_stats(transport, stats_lines(log), ranks) if transport.is_ours else ""


def without_chatter(log: str) -> str:
    """Drops what Open MPI says while it chooses the PML."""
    return re.sub(r"(?m)^\[\S+\] (mca: base:|check:select:|select).*\n", "", log)


def check_path(transport: Transport, log: str, ranks: int) -> None:
    """`log` is the job's standard error."""
    if fault := find_fault(transport, log, ranks):
        raise BenchError(f"the job was not {transport.name}: {fault}\n{without_chatter(log)}")
