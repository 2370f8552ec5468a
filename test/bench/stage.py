"""Where a run of the benchmark takes place, and what a group of measurements is made of."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from launch import Launcher
from transports import (
    INDIRECT,
    LEAN,
    LEAN_NO_RINGS,
    NO_RINGS,
    OPENIB,
    UCX,
    UCX_MLX5,
    VERBS,
    Transport,
)

Sample = tuple[str, str, float]  # the transport, the measure, the value
# It fails as a whole, so that the samples which it takes side by side stay in pairs.
Task = Callable[[], Iterable[Sample]]

NEWEST, FOR_LEAN = "newest_", "for_lean_"


@dataclass(frozen=True)
class Stage:
    """One Open MPI on one device."""

    launcher: Launcher
    chosen: Collection[str]  # the names of the transports that may run
    prefix: str = ""  # of the measures

    def on_connectx(self) -> "Stage":
        launcher = replace(self.launcher, provider="mlx5")
        return replace(self, launcher=launcher, prefix=f"{self.prefix}mlx5_")

    def cast(self, *transports: Transport) -> list[Transport]:
        """Those that can run, each with the path that it must take on this device."""
        has_lean = any((self.launcher.build / "btl").rglob("mca_pml_lean.so"))
        return [
            self.expect(transport)
            for transport in transports
            if transport.name in self.chosen and (has_lean or transport.pml != "lean")
        ]

    def expect(self, transport: Transport) -> Transport:
        if self.launcher.hosts:
            return replace(transport, has_rings=None, qp_type="")
        if transport.is_ours and not transport.post:
            return replace(transport, post=self.launcher.provider or "verbs")
        return transport

    @property
    def ours(self) -> Transport:
        return self.expect(VERBS)


@dataclass(frozen=True)
class Stages:
    system: Stage
    newest: Stage | None  # Open MPI 5 with the newest UCX
    for_lean: Stage | None  # that UCX, under the Open MPI 5 that the lean PML accepts

    def headline(self) -> Iterator[tuple[Stage, list[Transport]]]:
        """Each Open MPI on the ConnectX, with the transports that are compared there."""
        btls, leans = (VERBS, NO_RINGS), (LEAN, LEAN_NO_RINGS)
        for stage, transports in (
            (self.system, (*btls, *leans, UCX_MLX5, UCX, OPENIB, INDIRECT)),
            (self.newest, (*btls, UCX_MLX5)),
            (self.for_lean, (*leans, UCX_MLX5)),
        ):
            if stage:
                yield stage.on_connectx(), stage.on_connectx().cast(*transports)


@dataclass(frozen=True)
class Group:
    tasks: Callable[[Stages], Iterable[Task]]
    most_repeats: int | None = None
    needs_softib: bool = False
    ignores_load: bool = False  # so its tasks may run side by side
