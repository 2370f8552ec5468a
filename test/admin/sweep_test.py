"""btl-verbs-sweep, inside `softib run --separate-hosts`. Each class names its fabric."""

import itertools
import json
import os
import subprocess
import unittest
from typing import Any
from xml.etree import ElementTree

from admin_support import BUILD, LIMIT, CommandCase


def run(*words: str) -> str:
    return subprocess.check_output(words, timeout=LIMIT, text=True)


def with_faults(**settings: object) -> list[str]:
    return ["env", f"LD_PRELOAD={BUILD}/test/pingpong/libfaults.so:{os.environ['LD_PRELOAD']}",
            *(f"PINGPONG_{name.upper()}={value}" for name, value in settings.items())]


def named(report: Any) -> list[tuple[str, str, str]]:
    return [(each["host"], each["port"], each["cause"]) for each in report["findings"]]


class SweepCase(CommandCase):
    name = "sweep"

    def break_fabric(self, verb: str, port: str, broken: str, mended: str) -> None:
        run("softib", verb, port, broken)
        self.addCleanup(run, "softib", verb, port, mended)


class Partition(SweepCase):
    """64 hosts."""

    def test_four_faults_are_named_and_no_others(self) -> None:
        self.break_fabric("cable", "5/softib0:1", "cut", "mend")
        self.break_fabric("mtu", "33/softib0:1", "1024", "4096")
        listing = run("softib", "on", "host20", f"{BUILD}/btl/pingpong/btl-verbs-pingpong",
                      "--list", "--json")
        faults = with_faults(slow_lid=json.loads(listing)["ports"][0]["lid"], fault="hang",
                             fault_host=47)
        report = self.report("host[0-63]", "--svg", "map.svg", status=2, prefix=faults)
        with open("report.json", "w") as kept:
            json.dump(report, kept)
        self.assertEqual(named(report), [
            ("host5", "softib0:1", "dead"), ("host20", "softib0:1", "low-bandwidth"),
            ("host33", "softib0:1", "small-mtu"), ("host47", None, "hung")])
        self.assertLessEqual(report["rounds"], 6)
        red = {each.text for each in ElementTree.parse("map.svg").iter() if each.get("font-weight")
               and each.get("fill") and str(each.text).startswith("host")}
        self.assertEqual(red, {"host5", "host20", "host33", "host47"})


class Few(SweepCase):
    """5 hosts with two ports. All run on the same processors, so low bandwidth means nothing."""

    def faults(self, *arguments: object, prefix: Any = ()) -> Any:
        report = self.report(*arguments, status=None, prefix=prefix)
        report["findings"] = [each for each in report["findings"]
                              if each["cause"] != "low-bandwidth"]
        return report

    def test_every_pair_on_each_rail_from_a_host_file(self) -> None:
        hostfile = self.folder / "hosts"
        hostfile.write_bytes(
            b"\xef\xbb\xbf# ours\r\nhost0 slots=4\r\n\r\n  host[1-2]:4 # two\r\nhost0")
        report = self.faults("--all-pairs", "--hostfile", hostfile, "host3,host4")
        self.assertEqual(named(report), [])
        self.assertEqual([rail["name"] for rail in report["rails"]], ["softib0:1", "softib0:2"])
        for rail in report["rails"]:
            self.assertEqual(
                {tuple(sorted((pair["client"], pair["server"]))) for pair in rail["pairs"]},
                set(itertools.combinations([f"host{number}" for number in range(5)], 2)))

    def test_each_fault_is_laid_on_its_own_port(self) -> None:
        self.break_fabric("cable", "1/softib0:2", "cut", "mend")
        self.break_fabric("port", "2/softib0:1", "down", "up")
        report = self.faults("host[0-4]", "host9", "--timeout", 3,
                             prefix=with_faults(fault="narrow", fault_host=3))
        self.assertEqual(named(report), [
            ("host1", "softib0:2", "dead"), ("host2", "softib0:1", "port-down"),
            ("host3", "softib0:2", "low-rate"), ("host9", None, "unreachable")])
        self.assertEqual(report["status"], "failed")

    def test_wrong_data(self) -> None:
        report = self.faults("host[0-4]", "--", "--mca", "btl_verbs_if_include", "softib0:1",
                             prefix=with_faults(fault="send", fault_host=2))
        self.assertEqual(named(report), [("host2", "softib0:1", "wrong-data")])
        self.assertEqual(report["status"], "failed")

    def test_minimums_and_the_table(self) -> None:
        out = self.run_command("host0", "host1", "--min-mtu", 8192, "--min-rate", 9000,
                               "--min-bandwidth", 1000000, status=1).stdout
        for words in "minimum is 8192", "minimum is 9000", "minimum is 1 TB/s", "Degraded: 12 ":
            self.assertIn(words, " ".join(out.split()))
        self.assertLessEqual(max(map(len, out.splitlines())), 80, out)

    def test_two_hosts_are_healthy_or_share_the_blame(self) -> None:
        self.assertIn("Healthy", self.run_command("host0", "host1").stdout)
        self.break_fabric("cable", "1/softib0:2", "cut", "mend")
        findings = self.report("host0", "host1", "--timeout", 3, status=1)["findings"]
        self.assertEqual([(each["scope"], each["cause"]) for each in findings], [("pair", "dead")])

    def test_usage(self) -> None:
        self.assert_documented()
        self.assert_misuse("two hosts or more", "host0", "HOST0")
        self.assert_misuse("not a range", "host[3-1]")
        self.assert_misuse("not a host name", "host[1-3")
        self.assert_misuse("cannot read", "--hostfile", self.folder / "none")
        self.assert_misuse("cannot write", "host[0-1]", "--svg", self.folder / "no/map.svg")
        self.assert_misuse("btl_verbs_pkey", "host[0-1]", "--", "--mca", "btl_verbs_pkey", "x")


if __name__ == "__main__":
    unittest.main()
