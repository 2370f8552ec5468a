"""Peers that are absent, killed, of another version, or something else entirely."""

import random
import re
import signal
import socket
import struct
import unittest

from support import BRIEFLY, LIMIT, Case, Process, on_softib

HELLO, BUSY, OPEN, OPENED, VERDICT = 1, 2, 4, 5, 8


def frame(kind: int, body: bytes) -> bytes:
    return b"BVSC" + struct.pack(">HH", kind, len(body)) + body


def text(value: bytes) -> bytes:
    return struct.pack(">I", len(value)) + value


def hello(name: bytes = b"mock", wire_version: int = 2) -> bytes:
    port = text(b"mock0:1") + text(b"active") + struct.pack(">4I", 0, 4096, 0xffff, 0)
    return frame(HELLO, struct.pack(">II", 1, wire_version) + text(name) +
                 struct.pack(">QI", 0, 1) + port)


def open_request(rails: int, size: int, address: bytes) -> bytes:
    return frame(OPEN, struct.pack(">IQI", rails, size, 0) + text(address) + bytes(88))


def receive(peer: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length and (more := peer.recv(length - len(data))):
        data += more
    return data


def await_frame(peer: socket.socket, wanted: int) -> bytes:
    """Skips heartbeats, which come once a second."""
    for _ in range(LIMIT):
        kind, length = struct.unpack(">4xHH", receive(peer, 8))
        body = receive(peer, length)
        if kind == wanted:
            return body
    raise AssertionError(f"no frame of type {wanted}")


class Server(Case):
    def call(self, server: Process, data: bytes) -> socket.socket:
        peer = self.enterContext(socket.create_connection(("127.0.0.1", int(server.port)), LIMIT))
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(data)
        return peer

    def assert_still_serves(self, server: Process) -> None:
        self.client(server, "--json", *BRIEFLY).expect("healthy")

    @on_softib()
    def test_bad_frames_do_not_use_up_the_server(self) -> None:
        server = self.server("--timeout", "1")
        for data, complaint in [(b"GET / HTTP/1.0\r\n", "another protocol"),
                                (b"BVSC\0\1\xff\xff", "oversized"),
                                (hello()[:-1], "middle of a frame"),
                                (frame(OPEN, b""), "greeting")]:
            self.call(server, data).close()
            server.await_text(complaint)
        self.call(server, b"")
        server.await_text("silent for too long")
        self.assert_still_serves(server)
        server.expect_exit("healthy")

    @on_softib()
    def test_split_frames_are_read_and_text_is_escaped(self) -> None:
        server = self.server()
        peer = self.call(server, b"")
        finding = struct.pack(">I", 13) + text(b"\a") + text(b"%n\xff") + text(b"")
        for byte in hello(b"\033[2J"):
            peer.sendall(bytes([byte]))
        await_frame(peer, HELLO)
        for byte in frame(VERDICT, struct.pack(">II", 2, 1) + finding):
            peer.sendall(bytes([byte]))
        said = server.expect_exit("failed")
        for escaped in (r"\x1b[2J", r"\x07", r"%n\xff"):
            self.assertIn(escaped, said)
        self.assertTrue(said.replace("\n", "").isprintable())

    @on_softib()
    def test_damaged_messages_end_only_that_client(self) -> None:
        server = self.server("--keep-serving")
        dice = random.Random(1)
        messages = [open_request(1, 8, b"x" * 40),
                    frame(VERDICT, struct.pack(">II", 2, 1) + bytes(16))]
        for served in range(1, 41):
            data = bytearray(dice.choice(messages))
            for _ in range(3):
                data[dice.randrange(4, len(data))] = dice.randrange(256)
            peer = self.call(server, hello())
            await_frame(peer, HELLO)
            peer.sendall(data)
            peer.close()
            server.await_text("\n(Healthy|Degraded|Failed|Misuse): ", served)
        self.assertIn("bad-peer", server.out)
        self.assert_still_serves(server)
        server.child.terminate()
        server.expect_exit("healthy")

    @on_softib()
    def test_requests_are_checked(self) -> None:
        server = self.server("--keep-serving", "--max-size", "1M")
        self.client(server, "--json", "--sizes", "2M").expect("misuse", "over-limit")
        server.await_text("Misuse")
        peer = self.call(server, hello())
        await_frame(peer, HELLO)
        for request, answer in [(open_request(1, 2**64 - 1, b""), b"over the limit"),
                                (open_request(2, 8, b""), b"none of the ports"),
                                (open_request(1, 8, b"nonsense"), b"not usable")]:
            peer.sendall(request)
            self.assertIn(answer, await_frame(peer, OPENED))

    @on_softib()
    def test_client_of_another_version(self) -> None:
        server = self.server("--json")
        self.call(server, hello(wire_version=999))
        self.assertIn("999", server.expect("failed", "wire-version")["findings"][0]["client_saw"])

    @on_softib()
    def test_clients_wait_their_turn_and_killed_ones_are_survived(self) -> None:
        server = self.server("--keep-serving", "--timeout", str(LIMIT))
        first = self.client(server, "--soak")
        first.await_text("Soaking")
        quitter = self.client(server)
        quitter.await_text("behind 1 client")
        second = self.client(server, "--json", *BRIEFLY)
        second.await_text("behind 2 clients")
        third = self.call(server, hello(b"third"))
        self.assertEqual(await_frame(third, BUSY), struct.pack(">I", 3))
        quitter.child.kill()
        quitter.child.wait(LIMIT)
        first.child.kill()
        self.assertTrue(second.expect("healthy")["results"])
        server.await_text("Client third")
        self.assertEqual(re.findall(r"^(Failed: .*|Healthy|Client third)", server.out, re.M),
                         ["Failed: peer-lost.", "Healthy", "Client third"])

    @on_softib()
    def test_wait_for_a_turn_is_bounded(self) -> None:
        server = self.server("--keep-serving", "--timeout", str(LIMIT))
        await_frame(self.call(server, hello()), HELLO)
        for wait, seen in [("0", "a refusal"), ("1", "no turn within 1 s")]:
            report = self.client(server, "--json", "--wait", wait).expect("failed", "server-busy")
            self.assertEqual(report["findings"][0]["client_saw"], seen)

    @on_softib()
    def test_client_that_can_get_no_turn_is_refused(self) -> None:
        for arguments, capacity in [("", 1), ("--keep-serving", 256)]:
            server = self.server("--timeout", str(LIMIT), *arguments.split())
            for ahead in range(capacity):
                await_frame(self.call(server, hello()), BUSY if ahead else HELLO)
            report = self.client(server, "--json").expect("failed", "server-busy")
            self.assertEqual(report["findings"][0]["client_saw"], "a refusal")

    @on_softib()
    def test_stopped_client_times_out(self) -> None:
        server = self.server("--json", "--timeout", "1")
        client = self.client(server, "--iterations", "10000000")
        client.await_text("4096 ok")
        client.child.send_signal(signal.SIGSTOP)
        self.assertIn("silent", server.expect("failed", "peer-lost")["findings"][0]["server_saw"])

    @on_softib()
    def test_port_in_use(self) -> None:
        port = self.server().port
        self.tool("--json", "--bind", "127.0.0.1", "--port", port).expect("failed", "system-error")


class Client(Case):
    def call_mock(self, listens: bool = True) -> tuple[Process, socket.socket]:
        mock = self.enterContext(socket.socket())
        mock.settimeout(LIMIT)
        mock.bind(("127.0.0.1", 0))
        if listens:
            mock.listen()
        client = self.tool("--json", "--port", str(mock.getsockname()[1]), "127.0.0.1")
        return client, self.enterContext(mock.accept()[0]) if listens else mock

    @on_softib()
    def test_nobody_listening(self) -> None:
        report = self.call_mock(listens=False)[0].expect("failed", "nobody-listening")
        self.assertIn("refused", report["findings"][0]["client_saw"])

    @on_softib()
    def test_server_that_is_not_ours(self) -> None:
        for answer, cause in [(hello(wire_version=999), "wire-version"),
                              (b"SSH-2.0-mock\r\n", "bad-peer"),
                              (frame(HELLO, hello()[8:-1]), "bad-peer"),
                              (b"BVSC\0\1\xff\xff", "bad-peer")]:
            client, peer = self.call_mock()
            peer.sendall(answer)
            client.expect("failed", cause)

    @on_softib()
    def test_turn_that_comes_with_the_request_to_wait(self) -> None:
        client, peer = self.call_mock()
        peer.sendall(frame(BUSY, struct.pack(">I", 1)) + hello(wire_version=999))
        client.expect("failed", "wire-version")

    @on_softib()
    def test_server_killed_in_mid_run(self) -> None:
        for arguments, under_way in [(["--soak"], "Soaking"), (["-n", "10000000"], '"ok"')]:
            server = self.server()
            client = self.client(server, "--json", *arguments)
            client.await_text(under_way)
            server.child.kill()
            client.expect("failed", "peer-lost")

    @on_softib()
    def test_interrupted_run_still_gives_its_object(self) -> None:
        server = self.server("--json")
        client = self.client(server, "--json", "--iterations", "10000000")
        client.await_text('"ok"')
        client.child.send_signal(signal.SIGINT)
        client.expect("failed", "interrupted")
        server.expect_exit("failed")


if __name__ == "__main__":
    unittest.main()
