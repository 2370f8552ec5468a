"""Sums a callgrind profile by shared object."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Profile:
    """Counts of instructions."""

    by_library: Counter[str] = field(default_factory=Counter)
    in_device: int = 0  # inside calls into the device's library, with all that those call

    def outside_device(self) -> int:
        return self.by_library.total() - self.in_device


def read_profile(path: Path, device: str) -> Profile:
    """`device` is a part of the file name of the device's library."""
    profile = Profile()
    names: dict[str, str] = {}
    library, callee, is_call = "?", "", False

    for line in path.read_text().splitlines():
        if named := re.match(r"(c?ob)=\((\d+)\) ?(.*)", line):
            name = names.setdefault(named[2], os.path.basename(named[3]))
            if named[1] == "ob":
                library = name
            else:
                callee = name
        elif line.startswith("calls="):
            is_call = True
        elif re.match(r"[-+*\d]", line):
            fields = line.split()
            count = int(fields[1]) if len(fields) > 1 else 0
            if not is_call:
                profile.by_library[library] += count
            elif device in callee and device not in library:
                profile.in_device += count
            callee, is_call = "", False
    return profile
