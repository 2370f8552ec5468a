"""Writes a run's results into its folder, and publishes them in the manual."""

import re
from pathlib import Path

import plot
from samples import Results
from tables import TABLES

TOP = Path(__file__).parents[2]
PAGES = ("README.md", "docs/performance.md")
# In a page, what lies between these two comments is one of TABLES.
MARKED = re.compile(r"(<!-- bench: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill_in(page: str, results: Results) -> str:
    return MARKED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]](results)}\n{found[3]}", page)


def write(results: Results, folder: Path) -> str:
    """Returns all tables."""
    text = "\n".join(f"## {name}\n\n{table(results)}" for name, table in TABLES.items())
    results.save(folder)
    (folder / "results.md").write_text(text)
    (folder / "targets.md").write_text(TABLES["targets"](results))
    plot.draw(results, folder / "results.svg")
    return text


def publish(results: Results) -> None:
    for name in PAGES:
        (TOP / name).write_text(fill_in((TOP / name).read_text(), results))
    plot.draw(results, TOP / "docs/performance.svg")
