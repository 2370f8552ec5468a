"""The sweep as a picture: for each rail a square, with the hosts on both axes."""

from collections.abc import Iterator
from html import escape

from .blame import Finding, Rail, rate
from .hosts import Host
from .trial import Trial

# From no bandwidth to the rail's usual one. They differ in lightness, and a failure has an X.
SHADES = ["#ffd966", "#c7dd8f", "#7fc4b0", "#3d93b8", "#24599b"]
BOUNDS = [0.25, 0.5, 0.75, 0.9]
FAILED, UNTRIED, INK, BLAMED_BAND = "#c1121f", "#f2f2f2", "#222", "#f9dcdc"
CELL, LETTER, MARGIN, HEADING = 12, 6.2, 16, 56


def label(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, title: str = "") -> str:
    start = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"'
    return f"{start}><title>{escape(title)}</title></rect>" if title else start + "/>"


def cross(x: float, y: float) -> str:
    return (f'<path d="M{x + 3:g} {y + 3:g}l5 5m0 -5l-5 5" stroke="white" stroke-width="1.4" '
            'pointer-events="none"/>')


def legend(top: float) -> Iterator[str]:
    words = [f"<{bound:.0%}" for bound in BOUNDS] + ["more", "failed", "not tried"]
    for index, (colour, word) in enumerate(zip([*SHADES, FAILED, UNTRIED], words)):
        x = MARGIN + 62 * index
        yield box(x, top, CELL - 1, CELL - 1, colour) + (cross(x, top) if colour == FAILED else "")
        yield label(x + CELL + 2, top + 9, word)


def cell(x: float, y: float, trial: Trial, usual: float) -> str:
    title = f"{trial.client} and {trial.server}: {trial.cause or rate(trial.bandwidth or 0)}"
    if trial.cause:
        return box(x, y, CELL - 1, CELL - 1, FAILED, title) + cross(x, y)
    shade = sum((trial.bandwidth or 0) >= bound * usual for bound in BOUNDS)
    return box(x, y, CELL - 1, CELL - 1, SHADES[shade], title)


def square(rail: Rail, hosts: list[Host], findings: list[Finding], top: float,
           names: float) -> Iterator[str]:
    place = {host: index * CELL for index, host in enumerate(hosts)}
    left, first_row, side = MARGIN + names, top + HEADING + names, len(hosts) * CELL
    yield label(MARGIN, top + 14, f"Rail {rail.name}: bandwidth, against the usual "
                f"{rate(rail.usual_bandwidth)}", 'font-size="13" font-weight="bold"')
    yield from legend(top + 26)
    yield box(left, first_row, side, side, UNTRIED)
    for host, at in place.items():
        own = [None, rail.name, *(port.name for port in host.ports if port.rail == rail.name)]
        causes = [finding.cause for finding in findings if finding.host == host.name
                  and finding.scope != "pair" and finding.port in own]
        style = f'fill="{FAILED}" font-weight="bold"' if causes else ""
        yield label(left - 4, first_row + at + 9, host.name, f'text-anchor="end" {style}')
        yield label(4 - first_row, left + at + 9, host.name, f'transform="rotate(-90)" {style}')
        if causes:
            yield box(left, first_row + at, side, CELL - 1, BLAMED_BAND)
            yield box(left + at, first_row, CELL - 1, side, BLAMED_BAND)
            yield label(left + side + 4, first_row + at + 9, ", ".join(causes), style)
    # Where a pair met twice, a failure is drawn last, and otherwise the better figure.
    for trial in sorted(rail.trials, key=lambda trial: (bool(trial.cause), trial.bandwidth or 0)):
        for one, other in trial.ends, trial.ends[::-1]:
            yield cell(left + place[one.host], first_row + place[other.host], trial,
                       rail.usual_bandwidth)


def draw(rails: list[Rail], hosts: list[Host], findings: list[Finding]) -> str:
    names = LETTER * max(len(host.name) for host in hosts) + 8
    each = HEADING + names + len(hosts) * CELL + MARGIN
    width = max(2 * MARGIN + names + len(hosts) * CELL + 32 * LETTER, 480)
    height = MARGIN + each * max(len(rails), 1)
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'font-family="monospace" font-size="10" fill="{INK}">',
        box(0, 0, width, height, "white"),
        *(line for index, rail in enumerate(rails)
          for line in square(rail, hosts, findings, MARGIN + index * each, names)),
        "</svg>\n"])
