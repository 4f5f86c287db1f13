"""Draws the training speeds that `./dev bench` has measured, as multiples of Lightning's."""

import argparse
from collections.abc import Iterator
from html import escape
from pathlib import Path

from lib.contenders import COMPILED, DDP, LIGHTNING, LOCKSTEP
from lib.processes import BENCH
from lib.results import Results, Series, default_file
from lib.rows import ROWS
from lib.tables import TIMES

COLOURS = {LOCKSTEP: "#1f6fd0", COMPILED: "#c98a2b", DDP: "#6b7480", LIGHTNING: "#b9c0c9"}
WIDTH, LEFT, LONGEST = 760, 210, 470
TOP, BAR, GAP = 78, 15, 14


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, name: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{COLOURS[name]}"/>'


def groups(results: Results) -> Iterator[tuple[str, dict[str, Series]]]:
    for key, row in ROWS.items():
        by_name = results.series.get(key, {})
        bars = {name: by_name[name] for name in COLOURS if name in by_name and by_name[name].values}
        if row.kind == "rate" and {LOCKSTEP, LIGHTNING} <= bars.keys():
            yield row.title, bars


def draw(results: Results) -> str:
    measured = list(groups(results))
    if not measured:
        raise SystemExit("error: no work has been measured beside Lightning\n  fix: ./dev bench")
    most = max(
        max(series.values) / bars[LIGHTNING].median
        for _, bars in measured
        for series in bars.values()
    )
    shapes = [
        text(16, 24, "Training speed, as a multiple of Lightning's", 'font-size="16"'),
        text(16, 42, f"Two cores of {results.processor}. Medians; lines span the rounds."),
    ]
    drawn = [name for name in COLOURS if any(name in bars for _, bars in measured)]
    for place, name in enumerate(drawn):
        shapes += [box(LEFT + 120 * place, 53, 13, name), text(LEFT + 120 * place + 18, 64, name)]
    y = TOP
    for title, bars in measured:
        shapes.append(text(LEFT - 10, y + BAR * len(bars) / 2 + 3, title, 'text-anchor="end"'))
        unit = bars[LIGHTNING].median
        scale = LONGEST / most / unit
        for name, series in bars.items():
            low, high = (LEFT + scale * end(series.values) for end in (min, max))
            weight = 'font-weight="bold"' if name == LOCKSTEP else ""
            shapes += [
                box(LEFT, y, scale * series.median, name),
                f'<path d="M{low:.1f} {y + BAR / 2 - 1}H{high:.1f}" stroke="#1c2128"/>',
                text(high + 6, y + 11, f"{series.median / unit:.1f}{TIMES}", weight),
            ]
            y += BAR
        y += GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        f'viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="12" fill="#1c2128">'
    )
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"]
    )


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench chart", description=__doc__)
    add = parser.add_argument
    add("--lockstep", type=Path, required=True, help="the lockstep program")
    add("--results", type=Path, help="the JSON file (default: bench.json in the build)")
    add("--output", type=Path, default=BENCH.parent / "docs" / "performance.svg")
    arguments = parser.parse_args()
    results = Results.read(arguments.results or default_file(arguments.lockstep))
    arguments.output.write_text(draw(results), encoding="utf-8")
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
