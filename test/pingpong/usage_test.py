"""Options, output, and healthy fabrics."""

import os
import re
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import BRIEFLY, LIMIT, SOFTIB, TOOL, Case, on_softib, run, softib

SOURCE = os.path.dirname(os.path.abspath(__file__)) + "/../.."


def source(path: str) -> str:
    with open(f"{SOURCE}/{path}") as file:
        return file.read()


class Usage(Case):
    def test_misuse_names_the_mistake(self) -> None:
        for arguments, named in [
            ("--local --sizes 8:4", "--sizes"), ("--local -s 0", "--sizes"),
            ("--local -s 1:17G", "16G"), ("--local -s 4X", "--sizes"), ("--local -s 8:", "--sizes"),
            ("--local -s 99999999999999999999", "16G"), ("--local -n 0", "--iterations"),
            ("--local -o send,swap", "--operations"), ("--port 65536", "--port"),
            ("--frobnicate", "--frobnicate"), ("-Z", "-Z"), ("--list=1", "no value"),
            ("--local --list", "Only one"), ("--soak", "client"), ("--local -k", "server"),
            ("--local --duration 1", "--soak"), ("--list --set nothing=1", "no such parameter"),
            ("--list --set rings", "no value"), ("--list -x 256", "--gid-index"),
            ("--max-size 32K", "64K"), ("--list --set apm=0 --set rings=16", 'rings is "16"'),
            ("--list --set btl_verbs_timeout=99", 'timeout is "99"'),
        ]:
            with self.subTest(arguments):
                report = self.tool(*arguments.split(), "--json").expect("misuse", "usage")
                self.assertIn(named, report["findings"][0]["client_saw"])
                plain = self.tool(*arguments.split())
                self.assertEqual(plain.expect_exit("misuse"), "")
                plain.await_text(named)

    def test_wrong_parameter_in_the_environment(self) -> None:
        tool = self.tool("--list", "--json", prefix=["env", "OMPI_MCA_btl_verbs_pkey=red"])
        self.assertIn("btl_verbs_pkey", str(tool.expect("misuse", "usage")))

    def test_help_and_manuals_are_complete(self) -> None:
        text = run(TOOL, "--help")
        self.assert_fits_terminal(text)
        self.assertRegex(run(TOOL, "--version"), r"^btl-verbs-pingpong \d+\.\d+")
        manual = source("btl/pingpong/btl-verbs-pingpong.1").replace("\\-", "-")
        flags = re.findall(r'\{"([a-z-]+)", \w+_argument', source("btl/pingpong/base/options.c"))
        causes = re.findall(r'\[CAUSE_\w+\] =\s+\{"([a-z-]+)"',
                            source("btl/pingpong/base/finding.c"))
        self.assertTrue(len(flags) > 10 and len(causes) > 10)
        for flag in flags:
            self.assertIn(f"--{flag}", text)
            self.assertIn(f"--{flag}", manual)
        for cause in causes:
            self.assertIn(f"`{cause}`", source("docs/pingpong.md"))

    def test_report_takes_sizes_as_the_pingpong_does(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        script = source("scripts/btl-verbs-report.in").replace("@PROGRAMS_FROM_HERE@", ".")
        stubs = {name: "#!/bin/sh\n" for name in ("mpirun", "btl-verbs-mpirun", "mpi-check")}
        for name, text in {"report": script, **stubs}.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)

        def report(size: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(["./report", "--largest", size, "a", "b"], cwd=folder, text=True,
                                  env={**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"},
                                  capture_output=True, timeout=LIMIT)

        for size, largest in [("4M", 4 << 20), ("064k", 64 << 10), ("1024", 1024)]:
            self.assertEqual(report(size).returncode, 0)
            self.assertIn(f"speed pair {largest}\n", (folder / "btl-verbs-report.txt").read_text())
        for size in ["5M", "1023", "1G", "4MB", "M", ""]:
            refused = report(size)
            self.assertEqual(refused.returncode, 2)
            self.assertIn(f"1K to 4M, not '{size}'", refused.stderr)

    def test_links_no_open_mpi(self) -> None:
        libraries = run("ldd", TOOL)
        self.assertIn("libibverbs", libraries)
        self.assertNotRegex(libraries, "libmpi|libopen-|libpmix")

    def test_every_profile(self) -> None:
        profiles = softib("profiles").split()
        self.assertIn("modern", profiles)
        for profile in profiles:
            with self.subTest(profile):
                tool = self.tool("--local", "--json", "--iterations", "20",
                                 prefix=[SOFTIB, "run", "--profile", profile, "--"])
                if profile == "unopenable":
                    self.assert_measured(tool.expect("degraded", "no-permission"))
                else:
                    self.assert_measured(tool.expect("healthy"))

    @on_softib("--adapters", "2")
    def test_default_run_as_text(self) -> None:
        server = self.server()
        text = self.client(server).expect_exit("healthy")
        self.assert_fits_terminal(text)
        self.assertRegex(text, r"softib0:1 +softib0:1 +4096 +ok\nsoftib1:1 +softib1:1 +4096 +ok")
        self.assertRegex(text, r"\nget +1M( +[\d.]+){5}\n")
        self.assertIn("Healthy", server.expect_exit("healthy"))

    @on_softib("--adapters", "2")
    def test_choice_of_rail_operations_and_sizes(self) -> None:
        environment = ["env", "OMPI_MCA_btl_verbs_if_exclude=softib1"]
        arguments = ["--local", "--json", "-o", "put", "-s", "3:1k", "-n", "7"]
        report = self.tool(*arguments, prefix=environment).expect("healthy")
        self.assertEqual([rail["client_port"] for rail in report["rails"]], ["softib0:1"])
        self.assertEqual(
            [(row["operation"], row["bytes"], row["iterations"]) for row in report["results"]],
            [("put", size, 7) for size in [3, 6, 12, 24, 48, 96, 192, 384, 768, 1024]])
        report = self.tool(*arguments, "-d", "softib1", prefix=environment).expect("healthy")
        self.assertEqual([rail["client_port"] for rail in report["rails"]], ["softib1:1"])

    @on_softib()
    def test_client_may_start_first(self) -> None:
        with socket.socket() as placeholder:
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind(("127.0.0.1", 0))
            port = str(placeholder.getsockname()[1])
            client = self.tool("--json", "-p", port, *BRIEFLY, "127.0.0.1")
            with self.assertRaises(subprocess.TimeoutExpired):
                client.child.wait(0.5)
            self.server("--port", port, "--json").expect("healthy")
        client.expect("healthy")

    @on_softib("--ports", "2", "--lmc", "2")
    def test_list_of_infiniband_ports(self) -> None:
        used, unwanted = self.tool("--list", "--json", "-d", "softib0:2").expect("healthy")["ports"]
        self.assertEqual((used["name"], used["use"], used["lmc"]), ("softib0:2", "used", 2))
        self.assertTrue(used["features"]["ordered_placement"] and used["features"]["apm"])
        self.assertEqual(unwanted["use"], "unwanted")
        self.assertIn("if_include", unwanted["reason"])
        self.assert_fits_terminal(self.tool("--list").expect_exit("healthy"))

    @on_softib("--profile", "roce")
    def test_list_names_the_best_gid(self) -> None:
        gids = self.tool("--list", "--json").expect("healthy")["ports"][0]["gids"]
        self.assertEqual([gid["type"] for gid in gids if gid["first_choice"]], ["RoCE v2 IPv4"])

    def test_list_shows_what_an_adapter_lacks(self) -> None:
        for profile, feature in [("no-srq", "srq"), ("no-inline", "inline"), ("roce", "apm"),
                                 ("no-atomics", "atomics"), ("unordered", "ordered_placement")]:
            tool = self.tool("--list", "--json", prefix=[SOFTIB, "run", "--profile", profile, "--"])
            self.assertIs(tool.expect("healthy")["ports"][0]["features"][feature], False, profile)

    @on_softib()
    def test_output_that_cannot_be_written_fails(self) -> None:
        with open("/dev/full", "w") as full:
            tool = subprocess.run([TOOL, "--list"], stdout=full, timeout=LIMIT)
        self.assertEqual(tool.returncode, 2)


if __name__ == "__main__":
    unittest.main()
