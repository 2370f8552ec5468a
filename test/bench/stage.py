"""Where a run of the benchmark takes place, and what a group of measurements is made of."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from launch import Launcher
from transports import VERBS, Transport

Sample = tuple[str, str, float]  # the transport, the measure, the value
# It fails as a whole, so that the samples which it takes side by side stay in pairs.
Task = Callable[[], Iterable[Sample]]

NEWEST = "newest_"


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

    def __iter__(self) -> Iterator[Stage]:
        return filter(None, (self.system, self.newest))


@dataclass(frozen=True)
class Group:
    tasks: Callable[[Stages], Iterable[Task]]
    most_repeats: int | None = None
    needs_softib: bool = False
    ignores_load: bool = False  # so its tasks may run side by side
