"""From the pairs that failed to the ports that are at fault."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

from .. import text
from .hosts import Port
from .trial import Trial

# A link or a PCIe slot at half its width gives about half. Healthy ports differ by far less.
SLOW_BELOW = 0.75
FIXES = {
    "dead": "Check the port's cable and its switch port, and on RoCE its VLAN.",
    "lossy": "Look at the error counters of the port and its switch port; reseat the cable.",
    "low-rate": "Check the port's cable and its switch port.",
    "small-mtu": "Check the MTU of the port's interface and of its switch port.",
    "low-bandwidth": "Check the port's error counters, and the width of its PCIe slot.",
    "missing": "Look in the host's kernel log for the adapter.",
    "hung": "Look at the host's console and kernel log.",
    "unreachable": "Check that mpirun can start a program there.",
}


@dataclass
class Finding:
    scope: str  # host, port, pair or rail
    host: Optional[str]
    port: Optional[str]
    cause: str
    seen: str
    fix: str = ""
    peer_host: Optional[str] = None

    def __post_init__(self) -> None:
        self.fix = FIXES.get(self.cause, self.fix)


@dataclass
class Minimums:
    megabits: float
    mtu: int
    bandwidth: float


def of_port(port: Port, cause: str, seen: str, fix: str = "") -> Finding:
    return Finding("port", port.host.name, port.name, cause, seen, fix)


def rate(bytes_per_second: float) -> str:
    return text.size(bytes_per_second) + "/s"


class Rail:
    def __init__(self, name: str, ports: list[Port], minimums: Minimums) -> None:
        self.name, self.minimums = name, minimums
        self.ports = [port for port in ports if port.is_up]
        self.trials: list[Trial] = []
        self.trials_of: dict[Port, list[Trial]] = defaultdict(list)
        self.usual_bandwidth = self.slow_below = 0.0

    def present_ports(self) -> list[Port]:
        return [port for port in self.ports if not port.host.loss]

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        for port in trial.ends:
            self.trials_of[port].append(trial)

    def bandwidth_of(self, port: Port) -> Optional[float]:
        """Its best: a slow partner or a busy link can only lower a figure."""
        return max((trial.bandwidth for trial in self.trials_of[port] if trial.bandwidth),
                   default=None)

    def settle_usual_bandwidth(self) -> None:
        """Before the second looks, which have the fabric to themselves and so may run faster."""
        figures = list(filter(None, map(self.bandwidth_of, self.ports)))
        self.usual_bandwidth = statistics.median_low(figures) if figures else 0
        # Where pairs share a bottleneck, sound ports' figures scatter, and a slow port must lie
        # below that scatter.
        sound = {port for port in self.ports
                 if (self.bandwidth_of(port) or 0) >= SLOW_BELOW * self.usual_bandwidth}
        scatter = sorted(trial.bandwidth for trial in self.trials
                         if trial.bandwidth and sound.issuperset(trial.ends))
        self.slow_below = SLOW_BELOW * scatter[len(scatter) // 10] if scatter else 0

    def is_slow(self, port: Port) -> bool:
        least = max(self.slow_below, self.minimums.bandwidth)
        return (self.bandwidth_of(port) or least) < least

    def has_passed(self, port: Port) -> bool:
        return any(not trial.cause for trial in self.trials_of[port])

    def assign_failures(self) -> tuple[dict[Port, list[Trial]], list[Trial]]:
        """A port is at fault if it fails with two partners that work with others, and not rarely.

        Returns those ports with their failures, and the failures that none of them explains.
        """
        blamed: dict[Port, list[Trial]] = {}
        left = [trial for trial in self.trials if trial.cause]
        working = set(filter(self.has_passed, self.ports))
        while True:
            against: dict[Port, set[Port]] = defaultdict(set)
            for trial in left:
                for port in trial.ends:
                    against[port] |= {trial.partner_of(port)} & working
            share = {port: len(partners) / len({each.partner_of(port)
                                                for each in self.trials_of[port]})
                     for port, partners in against.items() if len(partners) >= 2}
            worst = max(share, key=lambda port: (share[port], len(against[port])), default=None)
            if worst is None or (share[worst] < 0.25 and len(against[worst]) < 4):
                return blamed, left
            blamed[worst] = [trial for trial in left if worst in trial.ends]
            left = [trial for trial in left if worst not in trial.ends]

    def second_looks(self) -> list[tuple[Port, Port]]:
        """Pairs each port in doubt with a sound one, if possible one that it has not met."""
        blamed, unexplained = self.assign_failures()
        accused = {port for trial in unexplained for port in trial.ends}
        ports = [port for port in self.present_ports() if port not in blamed]
        doubtful = [port for port in ports
                    if port in accused or self.is_slow(port) or not self.has_passed(port)]
        sound = sorted((port for port in ports if port not in doubtful),
                       key=lambda port: -(self.bandwidth_of(port) or 0))
        # In a small sweep the only partners left may be in doubt themselves.
        spare = sorted(doubtful, key=lambda port: not self.has_passed(port))
        is_spare = set(spare)
        pairs = []
        busy: set[Port] = set()
        for port in sorted(doubtful, key=self.has_passed):
            met = {trial.partner_of(port) for trial in self.trials_of[port]}
            free = [each for each in sound + spare if each not in busy and each is not port
                    and (each not in met or self.has_passed(each))]
            if port not in busy and free:
                pairs.append((port, min(free, key=lambda each: (each in met, each in is_spare))))
                busy.update(pairs[-1])
        return pairs

    def judge_failures(self) -> Iterator[Finding]:
        blamed, unexplained = self.assign_failures()
        for port, trials in blamed.items():
            # Wrong data outweighs any number of other failures.
            causes = Counter(trial.cause for trial in trials)
            worst = max(trials, key=lambda each: (each.cause == "wrong-data", causes[each.cause]))
            partners = list(dict.fromkeys(trial.partner_of(port).host.name for trial in trials))
            yield of_port(port, str(worst.cause),
                          f"failed with {text.some(partners, 3)}, which work with others"
                          + ("" if worst.cause == "dead" else f": {worst.seen}"), worst.fix)
        if len(self.ports) > 2 and unexplained and not any(map(self.has_passed, self.ports)):
            first = max(unexplained, key=lambda trial: trial.cause == "wrong-data")
            yield Finding("rail", None, self.name, str(first.cause),
                          f"no pair of hosts passed: {first.seen}", first.fix)
            return
        for trial in {frozenset(trial.ends): trial for trial in unexplained}.values():
            yield Finding("pair", trial.client.host.name, trial.client.name, str(trial.cause),
                          f"no other pair shows which end is at fault: {trial.seen}", trial.fix,
                          trial.server.host.name)

    def judge_figures(self) -> Iterator[Finding]:
        def beside(usual: str, is_given: bool, minimum: str) -> str:
            return f"the minimum is {minimum}" if is_given else f"its fellows have {usual}"

        least = self.minimums
        failing, _ = self.assign_failures()
        megabits = statistics.median_high(port.megabits for port in self.ports)
        mtu = statistics.median_high(port.mtu for port in self.ports)
        for port in self.ports:
            bandwidth = self.bandwidth_of(port)
            if port.megabits < max(megabits, least.megabits):
                yield of_port(port, "low-rate", f"{port.megabits / 1e3:g} Gb/s; " + beside(
                    f"{megabits / 1e3:g}", least.megabits > megabits, f"{least.megabits / 1e3:g}"))
            if port.mtu < max(mtu, least.mtu):
                yield of_port(port, "small-mtu",
                              f"{port.mtu}; " + beside(str(mtu), least.mtu > mtu, str(least.mtu)))
            if bandwidth and self.is_slow(port) and port not in failing:
                yield of_port(port, "low-bandwidth", f"{rate(bandwidth)} at best; " + beside(
                    rate(self.usual_bandwidth), bandwidth < least.bandwidth, rate(least.bandwidth)))
            if not self.trials_of[port] and not port.host.loss:
                yield of_port(port, "untested", "no other host has a working port on its rail")

    def judge(self) -> list[Finding]:
        return [*self.judge_failures(), *self.judge_figures()] if self.ports else []
