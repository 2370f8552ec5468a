"""The sweep's schedule and its blame, on made-up fabrics of any size, with no program run."""

import itertools
import random
import sys
import unittest
from pathlib import Path
from typing import Callable, Optional

sys.path.insert(0, str(Path(__file__).parents[2] / "btl/admin"))

from btl_verbs import hostlist  # noqa: E402
from btl_verbs.sweeping import plan  # noqa: E402
from btl_verbs.sweeping.blame import Minimums, Rail  # noqa: E402
from btl_verbs.sweeping.hosts import Host, Port  # noqa: E402
from btl_verbs.sweeping.trial import Trial  # noqa: E402

Fabric = Callable[[int, int], tuple[Optional[str], Optional[float]]]


def blame(count: int, fabric: Fabric, rounds: Optional[int] = 3) -> set[tuple[str, int, str]]:
    ports = [Port(Host(str(number), 0), "p", 1, 1, True) for number in range(count)]
    rail = Rail("p", ports, Minimums(0, 0, 0))
    for _, pairs in plan.rounds_on(rail, rounds):
        assert len({port for pair in pairs for port in pair}) == 2 * len(pairs)
        for one, other in pairs:
            cause, bandwidth = fabric(int(one.host.name), int(other.host.name))
            rail.add(Trial(one, other, cause, bandwidth=bandwidth))
    return {(each.scope, int(each.host or -1), each.cause) for each in rail.judge()}


def fabric_with(faults: dict[int, str]) -> Fabric:
    def outcome(*ends: int) -> tuple[Optional[str], Optional[float]]:
        causes = {faults.get(end) for end in ends}
        cause = next((each for each in ("dead", "lossy") if each in causes), None)
        return cause, None if cause == "dead" else 45 if "low-bandwidth" in causes else 100
    return outcome


class Blame(unittest.TestCase):
    def test_all_rounds_hold_each_pair_once(self) -> None:
        for count in range(2, 20):
            pairs = [tuple(sorted(pair)) for number in plan.choose_rounds(count, None)
                     for pair in plan.pairs_of_round(list(range(count)), number)]
            self.assertEqual(sorted(pairs), list(itertools.combinations(range(count), 2)))

    def test_default_rounds_do_not_grow(self) -> None:
        for count in 4, 64, 5001:
            self.assertEqual(len(plan.choose_rounds(count, 3)), 3)

    def test_bad_ports_are_named_wherever_they_are(self) -> None:
        for seed in range(400):
            draw = random.Random(seed)
            count = draw.choice([3, 4, 5, 8, 17, 64])
            faults = {number: draw.choice(["dead", "lossy", "low-bandwidth"])
                      for number in draw.sample(range(count), max(count // 5, 1))}
            rounds = draw.choice([3, 3, 20] + [1, 2] * (count > 8))
            self.assertEqual(blame(count, fabric_with(faults), rounds),
                             {("port", *fault) for fault in faults.items()}, seed)

    def test_congestion_blames_no_port(self) -> None:
        draw = random.Random(1)
        found = blame(500, lambda *ends: (None, 5 if 7 in ends else draw.uniform(20, 100)))
        self.assertEqual(found, {("port", 7, "low-bandwidth")})

    def test_a_bad_path_between_good_ports_blames_neither(self) -> None:
        found = blame(8, lambda *ends: ("dead", None) if {*ends} == {2, 5} else (None, 100), None)
        self.assertEqual([scope for scope, _, _ in found], ["pair"])

    def test_a_dead_rail_is_one_finding(self) -> None:
        self.assertEqual(blame(64, lambda *_: ("dead", None)), {("rail", -1, "dead")})

    def test_rails_are_matched_by_name_and_then_in_order(self) -> None:
        hosts = [Host(str(number), 0) for number in range(4)]
        for host, names in zip(hosts, ["ab", "ab", "b", "xy"]):
            host.ports = [Port(host, name, 1, 1, True) for name in names]
        rails, missing = plan.assign_rails(hosts)
        self.assertEqual({rail: "".join(port.name for port in rails[rail]) for rail in rails},
                         {"a": "aax", "b": "bbby"})
        self.assertEqual(missing, [(hosts[2], "a")])

    def test_node_lists(self) -> None:
        self.assertEqual(hostlist.expand(["n[08-10,7],r[1-2]c[0-1].x, gpu3:4,", "N7"]),
                         "n08 n09 n10 n7 r1c0.x r1c1.x r2c0.x r2c1.x gpu3".split())


if __name__ == "__main__":
    unittest.main()
