"""Results as Markdown: medians, their spread, and whether each target is met."""

from collections.abc import Iterator

from lib.contenders import LOCKSTEP
from lib.markdown import number, table
from lib.results import Results, Series
from lib.rows import ROWS, Row
from lib.workloads import RANKS, WORKLOADS

TIMES = "\N{MULTIPLICATION SIGN}"
APART = "\N{DAGGER}"
TITLES = {
    "rate": "Samples a second",
    "layout": "Samples a second in C++, in PyTorch's default layout",
    "crowded": "Samples a second with no flags for ranks or threads",
    "scaling": "Samples a second: two ranks of one job, and of two",
    "cluster": "Samples a second on two simulated nodes",
    "overhead": "Microseconds a step",
    "all-reduce": "Microseconds an all-reduce in a node",
    "start-up": "Seconds from the command to the end of the first step",
    "memory": "Peak memory of all processes, MB (PSS)",
}


def with_spread(series: Series | None) -> str:
    if series is None or not series.values:
        return series.absent if series else "not measured"
    spread = f" ({number(min(series.values))} to {number(max(series.values))})"
    return number(series.median) + (spread if len(series.values) > 1 else "")


def verdict(row: Row, ours: float, theirs: float, target: float | None) -> tuple[str, str, str]:
    """How lockstep compares, the target, and whether that is met."""
    figure, sign, unit = (
        (ours - theirs, "+", " µs") if row.kind == "overhead" else (ours / theirs, "", TIMES)
    )
    shown = f"{figure:{sign}.2f}{unit}"
    if target is None:
        return shown, "", ""
    met = figure >= target if row.is_rate else figure <= target
    return shown, f"{'≥' if row.is_rate else '≤'} {target:{sign}g}{unit}", "yes" if met else "no"


def lines(results: Results, kind: str) -> Iterator[list[str]]:
    for key in sorted(results.series, key=lambda key: list(ROWS).index(key.partition("/")[0])):
        name, _, case = key.partition("/")
        row, by_name = ROWS[name], results.series[key]
        if row.kind != kind:
            continue
        ours = by_name.get(LOCKSTEP)
        start = [case or row.title, with_spread(ours)]
        peers = [peer for peer in row.possible_peers if peer in by_name]
        if not peers:
            yield [*start, "", "", "", "", ""]
        for peer in peers:
            theirs, shown, target, met = by_name[peer], "", "", ""
            if ours and ours.values and theirs.values:
                shown, target, met = verdict(row, ours.median, theirs.median, row.targets.get(peer))
                shown += APART if ours.measured != theirs.measured else ""
            yield [*start, peer, with_spread(theirs), shown, target, met]
            start = ["", ""]


def shares_of_peak(results: Results) -> Iterator[list[str]]:
    for name, row in ROWS.items():
        ours = results.series.get(name, {}).get(LOCKSTEP)
        if not row.is_rate or not ours or not ours.values:
            continue
        peak = RANKS * results.peak.get(WORKLOADS[row.workload].precision, 0)
        if peak and (operations := results.peak.get(row.workload)):
            rate = operations * ours.median
            cells = map(number, (operations / 1e6, rate / 1e9, peak / 1e9))
            yield [row.title, *cells, f"{rate / peak:.0%}"]


def report(results: Results) -> str:
    heads = ["Work", LOCKSTEP, "Against", "Its figure", "lockstep's is", "Target", "Met"]
    text = f"{RANKS} cores of {results.processor}. Medians, with the lowest and highest round.\n\n"
    for kind, title in TITLES.items():
        text += table(title, heads, list(lines(results, kind)))
    heads = ["Work", "MFLOP a sample", "GFLOPS", "The cores' peak", "Share"]
    text += table("lockstep's share of the peak", heads, list(shares_of_peak(results)))
    if APART in text:
        text += f"{APART} From separate runs of the benchmark, so the two did not take turns.\n"
    return text
