"""Sums a callgrind profile by shared object and by function."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Profile:
    """Counts of instructions."""

    by_library: Counter[str] = field(default_factory=Counter)
    by_function: Counter[tuple[str, str]] = field(default_factory=Counter)  # library, function
    # From one library into another, with all that the callee calls.
    calls: Counter[tuple[str, str]] = field(default_factory=Counter)

    def outside(self, device: str) -> int:
        """`device` is a part of the file name of the library that is left out."""
        inside = sum(
            count
            for (caller, callee), count in self.calls.items()
            if device in callee and device not in caller
        )
        return self.by_library.total() - inside


def read_profile(path: Path) -> Profile:
    profile = Profile()
    names: dict[tuple[str, str], str] = {}
    library, function, callee, is_call = "?", "?", "", False

    for line in path.read_text().splitlines():
        if named := re.match(r"(c?)(ob|fn)=\((\d+)\) ?(.*)", line):
            name = names.setdefault((named[2], named[3]), os.path.basename(named[4]))
            match named[1] + named[2]:
                case "ob":
                    library = name
                case "fn":
                    function = name
                case "cob":
                    callee = name
        elif line.startswith("calls="):
            is_call = True
        elif re.match(r"[-+*\d]", line):
            fields = line.split()
            count = int(fields[1]) if len(fields) > 1 else 0
            if not is_call:
                profile.by_library[library] += count
                profile.by_function[library, function] += count
            elif callee:
                profile.calls[library, callee] += count
            callee, is_call = "", False
    return profile
