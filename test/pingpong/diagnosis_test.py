"""Faults on softib, and what the tool makes of them."""

import os
import signal
import unittest
from typing import Any, Sequence

from support import BRIEFLY, BUILD, Case, on_host, on_softib, softib

# Long enough for a healthy path on a busy machine.
SOON = ["--timeout", "2"]


def with_fault(host: int, fault: str) -> list[str]:
    preload = f"{BUILD}/test/pingpong/libfaults.so {os.environ['LD_PRELOAD']}"
    return on_host(host, f"LD_PRELOAD={preload}", f"PINGPONG_FAULT={fault}")


class Diagnosis(Case):
    def diagnose(self, status: str, *causes: str, client: Sequence[str] = (),
                 server: Sequence[str] = (), arguments: Sequence[str] = ()) -> Any:
        """Both ends must come to the same verdict."""
        served = self.server("--json", prefix=server)
        report = self.client(served, "--json", *BRIEFLY, *SOON, *arguments,
                             prefix=client).expect(status, *causes)
        self.assertEqual(served.expect(status, *causes)["findings"], report["findings"])
        return report

    @on_softib()
    def test_no_port_selected(self) -> None:
        self.diagnose("failed", "no-port-selected", arguments=["--device", "mlx5_9"])

    @on_softib("--ports", "2")
    def test_port_down(self) -> None:
        softib("port", "1/softib0:2", "down")
        report = self.diagnose("degraded", "port-down")
        self.assertIn("softib0:2", report["findings"][0]["step"])
        self.assertIsNone(report["findings"][0]["client_saw"])
        self.assertTrue(report["results"])
        softib("port", "1/softib0:1", "down")
        self.diagnose("failed", "port-down")

    @on_softib()
    def test_no_subnet_manager(self) -> None:
        self.diagnose("failed", "no-subnet-manager", server=with_fault(1, "no-sm"))

    @on_softib()
    def test_no_rdma_cm(self) -> None:
        setting = "OMPI_MCA_btl_verbs_connect=rdmacm"
        self.diagnose("failed", "no-rdma-cm", client=[*with_fault(0, "no-rdma-cm"), setting])
        self.diagnose("failed", "no-rdma-cm", server=[*with_fault(1, "no-rdma-cm"), setting])

    @on_softib("--profile", "roce")
    def test_no_address(self) -> None:
        self.diagnose("failed", "no-address", arguments=["--set", "ipaddr_include=203.0.113.0/24"])

    @on_softib()
    def test_pkey_mismatch(self) -> None:
        self.diagnose("failed", "pkey-mismatch", arguments=["--pkey", "0x8100"])
        softib("pkey", "0/softib0:1", "1", "0x8100")
        report = self.diagnose("failed", "pkey-mismatch", arguments=["--pkey", "0x8100"])
        self.assertIn("0x8100", report["findings"][0]["client_saw"])
        self.assertIn("0xffff", report["findings"][0]["server_saw"])

    @on_softib()
    def test_two_limited_members(self) -> None:
        softib("pkey", "1/softib0:1", "0", "0x7fff")
        self.diagnose("healthy")
        softib("pkey", "0/softib0:1", "0", "0x7fff")
        self.diagnose("failed", "pkey-mismatch")

    @on_softib()
    def test_separate_infiniband_subnets(self) -> None:
        softib("subnet", "1/softib0:1", "1")
        softib("prefix", "1/softib0:1", "1")
        self.diagnose("failed", "no-common-subnet")

    @on_softib()
    def test_dead_path(self) -> None:
        softib("cable", "1/softib0:1", "cut")
        finding = self.diagnose("failed", "dead-path")["findings"][0]
        self.assertIn("no handshake", finding["client_saw"])
        self.assertIn("no handshake", finding["server_saw"])

    @on_softib("--adapters", "2")
    def test_one_bad_rail_is_traced_to_its_port(self) -> None:
        softib("cable", "1/softib1:1", "cut")
        report = self.diagnose("degraded", "bad-rail")
        (finding,) = report["findings"]
        self.assertIn("works with another port", finding["client_saw"])
        self.assertNotIn("works with another port", finding["server_saw"])
        self.assertTrue(report["results"])

    @on_softib("--adapters", "2")
    def test_crossed_fabrics_are_healthy(self) -> None:
        softib("subnet", "0/softib1:1", "1")
        softib("subnet", "1/softib0:1", "1")
        rails = self.diagnose("healthy")["rails"]
        self.assertEqual(
            {(rail["client_port"], rail["server_port"]) for rail in rails
             if rail["result"] == "ok"},
            {("softib0:1", "softib1:1"), ("softib1:1", "softib0:1")})

    @on_softib("--ports", "2")
    def test_weak_ports_are_pointed_out(self) -> None:
        self.assertEqual(self.diagnose("healthy")["weak_ports"], [])
        softib("mtu", "0/softib0:1", "1024")
        mtu, rate = self.diagnose("healthy", server=with_fault(1, "narrow"))["weak_ports"]
        self.assertEqual([mtu[key] for key in ("measure", "port", "value", "best_value")],
                         ["mtu", "softib0:1", 1024, 4096])
        self.assertEqual([rate[key] for key in ("measure", "port", "best_port", "best_value")],
                         ["megabits_per_second", "softib0:2", "softib0:1", 4 * rate["value"]])
        for mode in (["--list"], ["--local", *BRIEFLY]):
            text = self.tool(*mode, prefix=with_fault(0, "narrow")).expect_exit("healthy")
            self.assert_fits_terminal(text)
            for note in ("softib0:1 has an MTU of 1024", "softib0:2 runs at"):
                self.assertEqual(" ".join(text.split()).count(note), 1, text)

    @on_softib()
    def test_wrong_data(self) -> None:
        for host, fault, seen in [
            (0, "send", "byte 700 of 1024 was wrong when it reached the server"),
            (1, "send", "byte 700 of 1024 was wrong when it reached the client"),
            (0, "put", "byte 700 of 65536 was wrong when it reached the server"),
            (0, "get", "byte 700 of 65536 was wrong when it reached the client"),
            (0, "atomic", "atomic additions"),
        ]:
            faulty = with_fault(host, fault)
            report = self.diagnose("failed", "wrong-data", client=[] if host else faulty,
                                   server=faulty if host else [])
            self.assertIn(seen, report["findings"][0]["client_saw"])


class Soak(Case):
    @on_softib()
    def test_cable_pulled_from_the_only_port(self) -> None:
        server = self.server()
        client = self.client(server, "--soak", *SOON)
        client.await_text("Soaking")
        for end in (server, client):
            self.assertEqual(len(os.listdir(f"/proc/{end.child.pid}/task")), 1)
        softib("port", "0/softib0:1", "down")
        client.await_text("softib0:1 event: port error")
        # By then, the end that was sending has run out of retries.
        client.await_text("silence")
        client.await_text("softib0:1 down")
        softib("port", "0/softib0:1", "up")
        client.await_text("fault: a connection was lost")
        self.assertGreaterEqual(float(client.await_text(r"repair: .* for ([\d.]+) s")), 2)
        client.child.send_signal(signal.SIGINT)
        text = client.expect_exit("degraded")
        self.assertIn("all data was right", text)
        self.assertIn("unstable-path", text)
        self.assert_fits_terminal(text)
        server.expect_exit("degraded")

    @on_softib("--ports", "2")
    def test_migration(self) -> None:
        client = self.client(self.server(), "--soak")
        # APM arms unseen, long before the first line about the rails.
        client.await_text("softib0:1 connected")
        softib("port", "0/softib0:1", "down")
        client.await_text("migration: .* stalled for")
        client.child.send_signal(signal.SIGINT)
        self.assertRegex(client.expect_exit("degraded"), "migrations [1-9]")

    @on_softib()
    def test_undisturbed_soak_is_healthy(self) -> None:
        soak = self.tool("--local", "--json", "--soak", "--duration", "1").expect("healthy")["soak"]
        self.assertTrue(soak["checks"] > 0 and soak["ports"][0]["bytes"] > 0)

    @on_softib()
    def test_soak_that_ends_stalled_has_failed(self) -> None:
        client = self.client(self.server(), "--soak", *SOON)
        client.await_text("Soaking")
        softib("cable", "0/softib0:1", "cut")
        client.await_text("silence: no answer")
        client.child.send_signal(signal.SIGINT)
        self.assertIn("dead-path", client.expect_exit("failed"))


if __name__ == "__main__":
    unittest.main()
