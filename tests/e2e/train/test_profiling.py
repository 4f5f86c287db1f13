"""--enable-profiling and --profiler."""

import json
from pathlib import Path

import pytest

from harness import BUILD, SGD_MLP, run, train


def profile(run_dir):
    """Each rank's seconds by activity, and the verdicts."""
    _, header, *rows, bottleneck, straggler = Path(run_dir, "profile.txt").read_text().splitlines()
    ranks = [dict(zip(header.split(), map(float, row.split()), strict=True)) for row in rows]
    return ranks, bottleneck, straggler


def spans(run_dir):
    events = json.loads(Path(run_dir, "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def test_a_profile_covers_each_rank_and_changes_nothing():
    flags = [*SGD_MLP, "--devices", 2]
    profiled = train("run", *flags, "--enable_profiling", "True")
    assert profiled["weights_sha256"] == train("plain", *flags)["weights_sha256"]
    assert not Path("plain/trace.json").exists()

    ranks, _, _ = profile("run")
    assert [rank.pop("rank") for rank in ranks] == [0, 1]
    for process, rank in enumerate(ranks, start=1):
        assert rank.pop("total") == pytest.approx(sum(rank.values()), abs=0.005)
        mine = [span for span in spans("run") if span["pid"] == process]
        for activity in ("data", "forward", "backward", "exchange", "optimizer", "checkpoint"):
            traced = sum(span["dur"] for span in mine if span["name"] == activity) / 1e6
            assert 0 < traced == pytest.approx(rank[activity], abs=0.001)
        for operator, activity in (("aten::addmm", "forward"), ("AddmmBackward0", "backward")):
            inner = next(span for span in mine if span["name"] == operator)
            outer = next(span for span in mine if span["name"] == activity)
            assert outer["ts"] <= inner["ts"] <= outer["ts"] + outer["dur"] - inner["dur"]


def test_a_rank_with_slow_data_is_named():
    flags = "--scenario fault --variant slow-loader --seconds 3 --devices 2 --num-workers 0"
    command = [BUILD / "tests/bin/scenario", *flags.split(), "--shuffle", "false"]
    result = run(*command, "--profiler", "simple").expect(0)
    ranks, bottleneck, straggler = profile("run")
    assert ranks[1]["data"] >= 3 and ranks[0]["exchange"] > 1
    assert bottleneck.startswith("bottleneck: data") and bottleneck in result.out
    assert straggler.startswith("straggler: rank 1 ") and straggler.endswith("data")
    assert {span["cat"] for span in spans("run")} == {"phase"}
