"""Lists of hosts, as Slurm and Open MPI write them."""

import itertools
import re
from collections.abc import Iterable

from .cli import Misuse

MOST_HOSTS = 100_000
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]*")


def expand_range(text: str) -> list[str]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", text)
    if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < MOST_HOSTS:
        raise Misuse(f"{text!a} is not a range such as 01-16")
    return [str(number).zfill(len(found[1]))
            for number in range(int(found[1]), int(found[2] or found[1]) + 1)]


def expand_word(word: str) -> list[str]:
    parts = [[number for each in part.split(",") for number in expand_range(each)] if index % 2
             else [part] for index, part in enumerate(re.split(r"\[([^][]*)\]", word))]
    names = list(map("".join, itertools.islice(itertools.product(*parts), MOST_HOSTS + 1)))
    if len(names) > MOST_HOSTS:
        raise Misuse(f"{word!a} names more than {MOST_HOSTS} hosts")
    if not all(map(NAME.fullmatch, names)):
        raise Misuse(f"{word!a} is not a host name, nor a list such as node[01-16,20]")
    return names


def expand(lists: Iterable[str]) -> list[str]:
    """Each host once, in order. A count of slots, as in node1:4, is dropped."""
    hosts: dict[str, str] = {}
    for text in lists:
        for word in re.findall(r"(?:\[[^][]*\]|[^,\s])+", text):
            for name in expand_word(re.sub(r":[0-9]+$", "", word)):
                hosts.setdefault(name.lower(), name)
    return list(hosts.values())


def read_file(path: str) -> list[str]:
    """Hosts on any number of lines. Comments, and settings such as slots=4, are dropped."""
    hosts = []
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                try:
                    hosts += expand([re.sub(r"#.*|\s[\w-]+\s*=\s*\S+", "", line)])
                except Misuse as problem:
                    raise Misuse(f"{path}, line {number}: {problem}") from None
    except OSError as error:
        raise Misuse(f"cannot read {path}: {error.strerror}") from None
    if not hosts:
        raise Misuse(f"{path} names no host")
    return hosts
