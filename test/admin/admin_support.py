"""Running the commands of btl/admin. BUILD names the build folder."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any, Optional, Sequence

BUILD = os.environ["BUILD"]
LIMIT = 240  # seconds, for any one command


def command(name: str) -> str:
    return f"{BUILD}/btl/admin/btl-verbs-{name}"


class CommandCase(unittest.TestCase):
    name = "status"

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_command(self, *arguments: object, status: Optional[int] = 0,
                    prefix: Sequence[str] = ()) -> "subprocess.CompletedProcess[str]":
        result = subprocess.run([*prefix, command(self.name), *map(str, arguments)], text=True,
                                capture_output=True, timeout=LIMIT, env={**os.environ, "TZ": "UTC"})
        self.assertIn(result.returncode, (0, 1, 2) if status is None else [status],
                      result.stdout + result.stderr)
        self.assertNotIn("Traceback", result.stderr)
        self.assertRegex(result.stdout + result.stderr, r"\A[ -~\n]*\Z")
        return result

    def report(self, *arguments: object, status: Optional[int] = 0,
               prefix: Sequence[str] = ()) -> Any:
        result = self.run_command("--json", *arguments, status=status, prefix=prefix)
        return json.loads(result.stdout)

    def assert_misuse(self, complaint: str, *arguments: object) -> None:
        self.assertIn(complaint, self.run_command(*arguments, status=3).stderr)

    def assert_documented(self) -> None:
        """Each option of --help is in the man page."""
        page = Path(__file__).parents[2] / f"btl/admin/btl-verbs-{self.name}.1"
        words = self.run_command("--help").stdout.replace(",", " ").split()
        options = {word for word in words if word.startswith("--") and word[2:3].isalpha()}
        self.assertGreater(len(options), 3)
        for option in options:
            self.assertIn(option.rstrip(".)"), page.read_text().replace("\\-", "-"))
