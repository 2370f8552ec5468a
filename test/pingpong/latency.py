"""A benchmark, not a test: the tool's 8-byte latency on softib, over perftest's.

    BUILD=builds/default python3 test/pingpong/latency.py

Each figure is the lowest median of several runs in turn, with each end on a processor of its own.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time

from support import LIMIT, SOFTIB, TOOL, on_host

ROUNDS, ITERATIONS = 7, "20000"


def run_pair(server: list[str], client: list[str]) -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = ["-p", str(probe.getsockname()[1])]
    first, second = [["taskset", "-c", str(cpu)] for cpu in sorted(os.sched_getaffinity(0))[:2]]
    with subprocess.Popen([*first, *on_host(1), *server, *port], stdout=subprocess.DEVNULL,
                          stderr=subprocess.DEVNULL) as child:
        try:
            # perftest's client does not wait for its server.
            for _ in range(20):
                time.sleep(0.1)
                done = subprocess.run([*second, *client, *port, "127.0.0.1"], timeout=LIMIT,
                                      capture_output=True, text=True)
                if done.returncode == 0:
                    return done.stdout
            sys.exit(done.stdout + done.stderr)
        finally:
            child.kill()


def perftest(program: str) -> float:
    command = [program, "-s", "8", "-n", ITERATIONS, "-F"]
    return float(re.findall(r"^ *8 .*", run_pair(command, command), re.MULTILINE)[0].split()[4])


def pingpong(rings: str) -> float:
    command = [TOOL, "--set", f"rings={rings}"]
    report = run_pair([*command, "--bind", "127.0.0.1"],
                      [*command, "--json", "-o", "send", "-s", "8", "-n", ITERATIONS])
    return float(json.loads(report)["results"][0]["latency_median_us"])


def main() -> None:
    if sys.argv[1:] != ["--inside"]:
        os.execv(SOFTIB, [SOFTIB, "run", "--hosts", "2", "--",
                          sys.executable, __file__, "--inside"])
    for rings, program in [("on", "ib_write_lat"), ("off", "ib_send_lat")]:
        rounds = [(pingpong(rings), perftest(program)) for _ in range(ROUNDS)]
        ours, theirs = min(pair[0] for pair in rounds), min(pair[1] for pair in rounds)
        print(f"rings={rings}: {ours:.2f} us, {program} {theirs:.2f} us, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
