"""Which ports form a rail, and which of them meet in each round."""

from collections import Counter
from collections.abc import Iterator
from typing import Optional, TypeVar

from .blame import Rail
from .hosts import Host, Port

SECOND_LOOKS = 3

Item = TypeVar("Item")


def assign_rails(hosts: list[Host]) -> tuple[dict[str, list[Port]], list[tuple[Host, str]]]:
    """Returns each rail's ports, and the rails that a host lacks although most have them.

    Ports of one name are a rail. Where a host names its ports otherwise, they are taken in order.
    """
    shapes = Counter(tuple(port.name for port in host.ports) for host in hosts if host.ports)
    usual = max(shapes, key=lambda shape: (shapes[shape], len(shape)), default=())
    rails: dict[str, list[Port]] = {name: [] for name in usual}
    missing = []
    for host in hosts:
        lacking = [name for name in usual if name not in (port.name for port in host.ports)]
        for port in host.ports:
            port.rail = lacking.pop(0) if lacking and port.name not in usual else port.name
            rails.setdefault(port.rail, []).append(port)
        missing += [(host, name) for name in lacking if host.ports]
    return rails, missing


def rounds_for_all_pairs(count: int) -> int:
    return count - 1 + count % 2 if count > 1 else 0


def pairs_of_round(items: list[Item], number: int) -> Iterator[tuple[Item, Item]]:
    """The circle method: over all rounds each two items meet once, and none twice in a round."""
    seats: list[Optional[Item]] = [*items, *[None] * (len(items) % 2)]
    circle = len(seats) - 1
    for step in range(len(seats) // 2):
        first = seats[(number + step) % circle]
        second = seats[(number - step) % circle] if step else seats[circle]
        if first is not None and second is not None:
            yield (first, second) if (number + step) % 2 else (second, first)


def choose_rounds(count: int, wanted: Optional[int]) -> list[int]:
    """Spread out, so that a host meets both near and far ones. None wants every round."""
    total = rounds_for_all_pairs(count)
    chosen = min(wanted or total, total)
    return [index * total // chosen for index in range(chosen)]


def rounds_on(rail: Rail, wanted: Optional[int]) -> Iterator[tuple[str, list[tuple[Port, Port]]]]:
    """Each round's name and pairs. The caller adds its trials to the rail before the next."""
    ports = rail.present_ports()
    numbers = choose_rounds(len(ports), wanted)
    for index, number in enumerate(numbers, 1):
        yield f"round {index} of {len(numbers)}", list(pairs_of_round(ports, number))
    rail.settle_usual_bandwidth()
    for _ in range(SECOND_LOOKS):
        pairs = rail.second_looks()
        if pairs:
            yield "a second look", pairs
