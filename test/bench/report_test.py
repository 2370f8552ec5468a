#!/usr/bin/env python3
"""Tests the benchmark's verdicts, tables and checks of the path, on made-up input."""

import unittest
from dataclasses import replace

import report
import tables
import targets
from samples import Results
from transports import LEAN, NO_RINGS, UCX_MLX5, VERBS, XRC, Transport, find_fault


def verdict(name: str, results: Results) -> tuple[str, str]:
    [target] = (target for target in targets.TARGETS if target.name.startswith(name))
    return targets.judge(target, results)


def netpipe() -> Results:
    results = Results()
    for size in targets.NETPIPE_SIZES:
        for transport in ("verbs", "openib", "ucx"):
            results.add(transport, f"netpipe_us/{size}", 2)
    return results


class Verdicts(unittest.TestCase):
    def test_nothing_measured_meets_no_target(self) -> None:
        for target in targets.TARGETS:
            self.assertEqual(targets.judge(target, Results()), ("missing", "not measured"))

    def test_narrow_miss_is_not_rounded_away(self) -> None:
        for count, expected in ((1400, ("1,400", "met")), (1400.2, ("1,400.200", "**missed**"))):
            results = Results({targets.SMALL: {"verbs": [count]}})
            self.assertEqual(targets.judge(targets.WITH_RINGS, results), expected)

    def test_worst_size_is_judged_against_the_better_peer(self) -> None:
        results = netpipe()
        self.assertEqual(verdict("NetPIPE, worst", results), ("1.00", "met"))
        results.samples["netpipe_us/8"] |= {"openib": [1], "ucx": [4]}
        self.assertEqual(verdict("NetPIPE, worst", results), ("2.00", "**missed**"))
        self.assertIn("| NetPIPE | 8 | openib | 2.00 |", tables.worst_sizes(results))

    def test_worst_size_needs_every_size(self) -> None:
        results = netpipe()
        del results.samples["netpipe_us/8"]
        self.assertEqual(verdict("NetPIPE, worst", results), ("missing", "not measured"))


class Pages(unittest.TestCase):
    def test_every_table_is_published_once(self) -> None:
        text = "".join((report.TOP / page).read_text() for page in report.PAGES)
        self.assertCountEqual([found[2] for found in report.MARKED.finditer(text)], tables.TABLES)

    def test_publishing_replaces_old_figures_and_keeps_the_text(self) -> None:
        page = "before\n<!-- bench: plain -->\nstale\n<!-- end -->\nafter\n"
        page = report.fill_in(page, Results({"own_instructions:8": {"verbs": [1234]}}))
        self.assertRegex(page, r"(?s)^before\n.*\| Own, 8 bytes \| 1,234 \| \d+ \|.*\nafter\n$")
        self.assertIn("| Own, 4 KiB | missing | none |", page)
        self.assertNotIn("stale", page)

    def test_row_names_only_the_targets_that_it_shows(self) -> None:
        self.assertRegex(tables.worst_sizes(Results()), r"over verbs .*\| 35 \|\n.*\| 36 \|")
        self.assertRegex(tables.time_ratios(Results()), r"openib's .*\| 5 \|\n.*\| 32 \|")
        self.assertRegex(tables.TABLES["variants"](Results()), r"All, 8 bytes .*\| 1, 2 \|")


class Paths(unittest.TestCase):
    OB1 = "[a:1] select: component ob1 selected\n"

    def fault(self, transport: Transport, words: str, lines: int = 2) -> str:
        return find_fault(transport, self.OB1 + f"btl_verbs stats: {words}\n" * lines, 2)

    def test_component(self) -> None:
        direct, good = replace(VERBS, post="mlx5"), "transport=rc post=mlx5 ring_sends=9"
        self.assertEqual(self.fault(direct, good), "")
        self.assertIn("every rank", self.fault(direct, good, lines=1))
        self.assertIn("post=mlx5", self.fault(direct, good.replace("mlx5", "verbs")))
        self.assertIn("0 messages", self.fault(direct, good.replace("9", "0")))
        self.assertIn("18 messages", self.fault(NO_RINGS, good))
        self.assertIn("transport=xrc", self.fault(XRC, good))
        self.assertIn("not lean", self.fault(LEAN, good))

    def test_ucx(self) -> None:
        log = "select: component ucx selected\nep_cfg[0]: tag(self/memory0 rc_mlx5/mlx5_0:1);\n"
        self.assertEqual(find_fault(UCX_MLX5, log, 2), "")
        self.assertIn("ud_mlx5", find_fault(UCX_MLX5, log.replace("rc_", "ud_"), 2))


if __name__ == "__main__":
    unittest.main()
