"""btl-verbs-status's other forms, while `traffic` runs on host0 and host1."""

import re
import signal
import subprocess
import unittest

from admin_support import LIMIT, CommandCase, command

BOTH = "--hosts", "host[0-1]"


class Live(CommandCase):
    def test_json(self) -> None:
        ranks = self.report(*BOTH)["ranks"]
        self.assertEqual([(rank["rank"], rank["host"], rank["program"]) for rank in ranks],
                         [(0, "host0", "traffic"), (1, "host1", "traffic")])
        for rank in ranks:
            with open(f"/proc/{rank['pid']}/comm") as name:
                self.assertEqual(name.read(), "traffic\n")
            self.assertEqual([(rail["port"], rail["state"]) for rail in rank["rails"]],
                             [("softib0:1", "up")])
            self.assertIn("repairs", rank["counters"])

    def test_prometheus(self) -> None:
        lines = self.run_command(*BOTH, "--prometheus").stdout.splitlines()
        for line in lines:
            self.assertRegex(
                line, r'^(# TYPE \w+ (counter|gauge)|\w+(\{(\w+="[^"]*",?)+\})? [-+.e\d]+)$')
        self.assertEqual(sum(line.startswith("btl_verbs_rail_up{") and line.endswith(" 1")
                             for line in lines), 2)

    def test_watch_shows_a_rate(self) -> None:
        with subprocess.Popen(["timeout", str(LIMIT), command("status"), "--watch", "-n", "0.3"],
                              stdout=subprocess.PIPE, text=True) as watch:
            self.assertTrue(any(re.search(r"softib0:1 +up .* [1-9][.\d]* [kMG]B/s$", line)
                                for line in watch.stdout or ()))
            watch.send_signal(signal.SIGINT)

    def test_a_silent_host_does_not_hide_the_others(self) -> None:
        report = self.report("--hosts", "host0,host7", status=2)
        self.assertEqual([rank["rank"] for rank in report["ranks"]], [0])
        self.assertRegex(report["problems"][0], "^cannot ask host7: ")


if __name__ == "__main__":
    unittest.main()
