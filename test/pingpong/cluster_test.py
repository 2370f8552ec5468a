"""On node0 of scripts/cluster. It changes that host's devices, so it runs nowhere else."""

import itertools
import os
import shutil
import signal
import subprocess
import unittest
from typing import Any, Sequence

from support import BRIEFLY, BUILD, LIMIT, TOOL, Case, Process, run

ports = itertools.count(19000)
# The build folder may be closed to other users.
PUBLIC_TOOL = "/run/btl-verbs-pingpong"
NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]


def setUpModule() -> None:
    if not os.path.exists("/run/control/on"):
        raise RuntimeError("this is not a host of scripts/cluster")
    shutil.copy(TOOL, PUBLIC_TOOL)


class ClusterCase(Case):
    def remote_server(self, *arguments: str) -> Process:
        port = str(next(ports))
        server = self.tool("--port", port, *arguments, prefix=["on", "node1"])
        server.port = server.await_text(r"TCP port (\d+)\.")
        return server

    def diagnose(self, status: str, *causes: str, client: Sequence[str] = (),
                 server: Sequence[str] = (), prefix: Sequence[str] = ()) -> Any:
        served = self.remote_server(*server)
        report = Process(self, [*prefix, PUBLIC_TOOL, "--json", "--port", served.port, *BRIEFLY,
                                *client, "node1"]).expect(status, *causes)
        served.expect_exit(status)
        return report

    def change(self, command: str, undo: str) -> None:
        run("sh", "-ec", command)
        self.addCleanup(run, "sh", "-ec", undo)


class Kernel(ClusterCase):
    """What could differ between kernels."""

    def test_async_events(self) -> None:
        subprocess.run([f"{BUILD}/test/unit/async_real_events", "rxe1", "rail1"], check=True,
                       timeout=2 * LIMIT)

    def test_no_options(self) -> None:
        server = self.tool(prefix=["on", "node1"])
        text = self.tool("node1").expect_exit("healthy")
        print(text)
        self.assert_fits_terminal(text)
        self.assertRegex(text, r"rxe0:1 +rxe0:1 +4096 +ok\nrxe1:1 +rxe1:1 +4096 +ok")
        self.assertRegex(text, r"\nsend +1M( +[\d.]+){5}\n(.*\n)+atomic +8")
        server.expect_exit("healthy")

    def test_soak_through_a_pulled_cable(self) -> None:
        server = self.remote_server()
        client = self.tool("--soak", "--sizes", "32K:256K", "--port", server.port, "node1")
        client.await_text("rxe0:1 connected")
        self.assertEqual(len(os.listdir(f"/proc/{client.child.pid}/task")), 1)
        self.change("ip link set rail0 down", "ip link set rail0 up")
        client.await_text("rxe0:1 event: port error")
        client.await_text("repair: .* stalled for")
        run("ip", "link", "set", "rail0", "up")
        client.await_text("rxe0:1 connection:")
        client.child.send_signal(signal.SIGINT)
        text = client.expect_exit("degraded")
        print(text)
        self.assertIn("all data was right", text)


class ThroughRdmaCm(ClusterCase):
    def expect_measured(self, device: str, *arguments: str) -> None:
        server = self.remote_server(*arguments)
        report = self.tool("--json", "--port", server.port, "--iterations", "10", *arguments,
                           "node1").expect("healthy")
        self.assert_measured(report)
        self.assertEqual([(rail["client_port"], rail["result"]) for rail in report["rails"]],
                         [(f"{device}0:1", "ok"), (f"{device}1:1", "ok")])
        server.expect_exit("healthy")

    def test_soft_roce(self) -> None:
        self.expect_measured("rxe", "--set", "connect=rdmacm")

    def test_soft_iwarp(self) -> None:
        self.expect_measured("siw")


class Faults(ClusterCase):
    def test_list_explains_each_gid(self) -> None:
        port = self.tool("--list", "--json", "-d", "rail1", "-x", "1").expect("healthy")["ports"][0]
        self.assertEqual([(gid["netdev"], gid["used"]) for gid in port["gids"]],
                         [("rail1", False), ("rail1", True)])
        self.assertEqual(port["gids"][1]["address"], "192.0.2.33")
        self.assertFalse(port["features"]["apm"])

    def test_no_permission(self) -> None:
        run("sh", "-ec", "chmod 600 /dev/infiniband/uverbs*")
        self.diagnose("failed", "no-permission", prefix=NOBODY)

    def test_no_provider(self) -> None:
        self.change("mv /etc/libibverbs.d/rxe.driver /run", "mv /run/rxe.driver /etc/libibverbs.d")
        self.diagnose("failed", "no-provider")

    def test_lock_limit(self) -> None:
        run("sh", "-ec", "chmod 666 /dev/infiniband/uverbs*")
        report = self.diagnose("failed", "lock-limit",
                               prefix=["prlimit", "--memlock=65536", *NOBODY])
        self.assertIn("64 KiB", report["findings"][0]["client_saw"])
        self.diagnose("degraded", "lock-limit", prefix=["prlimit", "--memlock=8388608", *NOBODY],
                      client=["-d", "rxe0", "-o", "atomic", "-s", "16M"], server=["-d", "rxe0"])

    def test_no_common_gid(self) -> None:
        self.diagnose("failed", "no-common-gid", client=["--gid-index", "0"],
                      server=["--gid-index", "1"])

    def test_no_common_subnet(self) -> None:
        self.diagnose("failed", "no-common-subnet", client=["-d", "rxe0", "-t", "2"],
                      server=["-d", "rxe1"])

    def test_one_bad_rail(self) -> None:
        self.change("tc qdisc replace dev rail1 root netem loss 100%",
                    "tc qdisc replace dev rail1 root netem loss 0%")
        report = self.diagnose("degraded", "bad-rail")
        self.assertEqual([rail["result"] for rail in report["rails"]], ["ok", "dead-path"])

    def test_smaller_mtu_on_the_way(self) -> None:
        self.change("ip route add 192.0.2.34 dev rail1 mtu lock 1500", "ip route del 192.0.2.34")
        report = self.diagnose("degraded", "path-mtu")
        self.assertIn("sending 2 KiB between rxe1:1 and rxe1:1", report["findings"][0]["step"])

    def test_no_device(self) -> None:
        self.change("for i in 0 1; do rdma link delete rxe$i; done", "use-driver rxe")
        self.diagnose("failed", "no-device")


if __name__ == "__main__":
    unittest.main(verbosity=2)
