"""What the commands share: their start, their exit codes and their options."""

import argparse
import math
import os
import signal
import sys
from dataclasses import dataclass
from typing import Callable, NoReturn

# The pingpong's, which are those of a Nagios plug-in.
HEALTHY, DEGRADED, FAILED, MISUSE = range(4)


@dataclass(frozen=True)
class Installation:
    version: str
    command: str
    mpirun: str
    pingpong: str


class Failure(Exception):
    status = FAILED


class Misuse(Failure):
    status = MISUSE


class Parser(argparse.ArgumentParser):
    def __init__(self, installation: Installation, usage: str, about: str, statuses: str) -> None:
        super().__init__(
            usage=f"%(prog)s {usage}", description=about, epilog=f"Exit status: {statuses}",
            allow_abbrev=False)
        self.add_argument("-V", "--version", action="version",
                          version=f"%(prog)s {installation.version}")

    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message}; see --help")

    def add_status_dir(self) -> None:
        self.add_argument(
            "--dir", metavar="FOLDER",
            default=os.environ.get("OMPI_MCA_btl_verbs_status_dir", "").strip() or "/dev/shm",
            help="the jobs' btl_verbs_status_dir (default %(default)s)")


def positive(text: str) -> float:
    try:
        if math.isfinite(float(text)) and 0 < float(text) <= 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to 1000000")


def whole(text: str) -> int:
    if not positive(text).is_integer():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(positive(text))


def complain(text: object) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {text}", file=sys.stderr)


def run(main: Callable[[Installation], int], installation: Installation) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = main(installation)
        sys.stdout.flush()
    except Failure as failure:
        complain(failure)
        status = failure.status
    except KeyboardInterrupt:
        complain("interrupted")
        status = FAILED
    except BrokenPipeError:
        os._exit(FAILED)
    except OSError as error:
        complain(error)
        status = FAILED
    sys.exit(status)
