"""`lockstep report`, as a real browser shows it."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from browser import Browser
from colour_folders import write_colours
from harness import LOCKSTEP, ROOT, SGD_MLP, metric_rows, run, summary, train
from scenarios import play

NAMES = [
    "</script><script>window.broken = 1</script>",
    '<img src=x onerror="window.broken = 1"><!--',
    'a "b", c',
    "=1+1",
    "'quoted'",
    "損失 потеря خسارة",
    "__proto__",
    "{{data}} &amp; \\u003c",
]


@pytest.fixture(scope="module")
def browser():
    with Browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two real runs, of which `resumed` was started twice."""
    root = tmp_path_factory.mktemp("runs")
    flags = [*SGD_MLP, "--log-every-n-steps", "1"]
    train(root / "resumed", *flags, "--max-steps", "10")
    train(root / "resumed", *flags)
    train(root / "slow", *flags, "--learning-rate", "0.01", "--profiler", "simple")
    return root


def show(browser, *directories, **options):
    run(LOCKSTEP, "report", "--output", "page.html", *directories).expect(0)
    browser.open("page.html", **options)


def write_csv(file, rows):
    """With the apostrophe that lockstep puts before text that looks like a formula."""
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    with open(file, "w", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows(
            ["'" + cell if str(cell).startswith(("=", "'")) else cell for cell in row]
            for row in rows
        )


def chart(name):
    return f'svg[aria-label="{name}"]'


def test_runs_side_by_side(browser, runs):
    show(browser, runs)
    rows = browser.rows("#runs")
    assert [(row["run"], row["status"], row["restarts"]) for row in rows] == [
        ("resumed", "finished", "1"),
        ("slow", "finished", ""),
    ]
    for row in rows:
        expected = summary(runs / row["run"])["metrics"]["val_loss"]
        assert float(row["val_loss"]) == pytest.approx(expected, rel=1e-4)
    differing = {row.pop("option"): row for row in browser.rows("#options > div.card")}
    assert differing["learning-rate"] == {"resumed": "0.05", "slow": "0.01"}
    assert "seed" not in differing
    assert len(browser.each(f"{chart('train_loss')} .line")) == 2
    assert len(browser.each(f"{chart('train_loss')} .restart")) == 1
    assert browser.each("#time pre") == [(runs / "slow/profile.txt").read_text()]

    assert [row["from step"] for row in browser.rows("#starts")] == ["0", "10", "0"]
    assert len(browser.each(f"{chart('Memory')} .line")) == 2
    parts = browser.each(".stack span", "parseFloat(node.style.getPropertyValue('--part'))")
    assert sum(parts) == pytest.approx(200, abs=1)

    browser.click("#runs input")
    assert len(browser.each(f"{chart('train_loss')} .line")) == 1


def choose(browser, selector, value, event):
    node = f"document.querySelector({json.dumps(selector)})"
    browser.evaluate(f"{node}.value = '{value}'; {node}.dispatchEvent(new Event('{event}'))")
    browser.settle()


def test_curves_by_epoch_and_time_the_best_value_and_a_repeat(browser):
    for _ in range(2):
        play("fault", "--max-epochs 4").expect(0)
    show(browser, "run")
    (row,) = browser.rows("#runs")
    losses = [float(row["train_loss"]) for row in metric_rows("run")]
    last, best = map(float, row["train_loss"].removesuffix(")").split(" (best "))
    assert (last, best) == pytest.approx((losses[-1], min(losses)), rel=1e-4)
    assert "restarts" not in row
    assert json.loads(run(LOCKSTEP, "status", "--json", "run").out)["restarts"] == 0

    assert len(browser.each(f"{chart('train_loss')} .point")) == 40
    for axis, ending in (("step", "step 20"), ("epoch", "2 epochs in"), ("time", " s")):
        choose(browser, "#curves select", axis, "change")
        browser.mouse(chart("val_loss"), across=0.53)
        assert browser.each("#tip td")[-1].endswith(ending)


def test_logged_images_and_texts(browser):
    play("illustrated", "--max-epochs 3").expect(0)
    browser.open("run/report.html")
    assert browser.each("#media h3") == ["a <b> & c", "epoch", "val/levels"]
    assert browser.each("#media img", "[node.naturalHeight, node.naturalWidth]") == [
        [4, 10],
        [4, 6],
    ]
    assert browser.each("#media pre") == ["2", "<i>é</i> at 12"]
    choose(browser, '[aria-label="step of val/levels"]', 0, "input")
    assert browser.each("#media pre") == ["2", "<i>é</i> at 4"]
    refusal = play("illustrated", "--variant channels-last --run-dir odd").expect(2).err
    assert 'log_image("odd") was given the shape [8, 8, 3]' in refusal


def test_a_test_scores_a_folder_and_shows_its_worst_mistakes(browser):
    write_colours("train", {"red": 12, "green": 12, "blue": 12})
    train("run", "--train-images", "train", "--model-arch", "mlp", "--seed", 1)
    write_colours("new", {"red": 5, "green": 4}, seed=1)
    Path("new/red/0.png").rename("new/green/=odd.png")
    command = [LOCKSTEP, "test", "--model", "run", "new", "--run-dir"]
    assert "accuracy 0.8889" in run(*command, "scores", "--devices", 2).expect(0).out
    assert summary("scores")["metrics"]["test_accuracy"] == 8 / 9
    (mistake,) = csv.DictReader(Path("scores/mistakes.csv").read_text().splitlines())
    assert list(mistake.values())[:3] == ["new/green/=odd.png", "green", "red"]

    browser.open("scores/report.html")
    assert browser.each("#media img", "node.naturalWidth") == [224]
    assert browser.each("#media pre")[0].startswith("green, taken for red")
    assert browser.rows("#runs")[0]["status"] == "finished"

    Path("new/green/=odd.png").unlink()
    assert "0 of 8 images wrong" in run(*command, "scores").expect(0).out
    assert not list(Path("scores").rglob("*.png"))
    for taken in ("run", "train", "."):
        assert "which is not a test's" in run(*command, taken).expect(2).err
    write_colours("new", {"purple": 1})
    assert "purple" in run(*command, "scores").expect(2).err
    assert summary("scores")["status"] == "failed"


def test_hovering_gives_the_logged_value(browser, runs):
    show(browser, runs / "slow")
    browser.mouse(chart("train_loss"))
    name, value, where = browser.each("#tip td")
    logged = {f"step {row['step']}": row["train_loss"] for row in metric_rows(runs / "slow")}
    assert name == "slow"
    assert float(value) == pytest.approx(float(logged[where]), rel=1e-4)


def test_classes_agree_with_their_files(browser, runs):
    show(browser, runs / "slow")
    with open(runs / "slow/confusion_matrix.csv") as file:
        counts = [cell for row in list(csv.reader(file))[1:] for cell in row[1:]]
    assert [cell or "0" for cell in browser.each(".matrix td")] == counts
    with open(runs / "slow/class_accuracy.csv") as file:
        accuracies = [float(row["accuracy"]) for row in csv.DictReader(file) if row["accuracy"]]
    shown = [float(text.rstrip("%")) / 100 for text in browser.each(".meter")]
    assert shown == pytest.approx(accuracies, abs=1e-3)


def test_light_and_dark(browser, runs):
    def red(scheme):
        show(browser, runs / "slow", scheme=scheme)
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert red("dark") < 50 < 200 < red("light")


def test_names_stay_text(browser):
    folder = Path('<b>"a", =損')
    write_csv(folder / "metrics.csv", [["step", "epoch", *NAMES], [1, 0, *range(len(NAMES))]])
    write_csv(
        folder / "class_accuracy.csv",
        [["class", "samples", "correct", "accuracy"], *([name, 2, 1, 0.5] for name in NAMES)],
    )
    ones = [1] * len(NAMES)
    write_csv(folder / "confusion_matrix.csv", [["class", *NAMES], *([n, *ones] for n in NAMES)])
    (folder / "hparams.json").write_text(json.dumps({name: name for name in NAMES}))
    (folder / "summary.json").write_text(json.dumps({"status": "failed", "error": NAMES[0]}))
    (folder / "profile.txt").write_text(NAMES[1])

    show(browser, folder)
    assert browser.each("h1") == [folder.name]
    assert sorted(browser.each("#curves h3")) == sorted(NAMES)
    assert browser.each(".matrix tbody th") == NAMES
    assert [row["class"] for row in browser.rows("#classes .card:first-child")] == NAMES
    assert browser.rows("#options") == [{"option": name, "value": name} for name in sorted(NAMES)]
    assert browser.each("pre") == NAMES[:2]
    browser.mouse(".matrix td:nth-child(3)")
    assert browser.each("#tip b") == NAMES[:2]
    assert browser.evaluate("[window.broken, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]


def test_a_million_steps_keep_their_spike_and_their_nan(browser):
    odd = {123_457: "987.5", 700_001: "nan"}
    Path("long").mkdir()
    Path("long/metrics.csv").write_text(
        "step,epoch,loss\n"
        + "".join(f"{step},0,{odd.get(step, step % 7)}\n" for step in range(1, 1_000_001))
    )
    show(browser, "long")
    assert Path("page.html").stat().st_size < 200_000
    assert browser.rows("#runs")[0]["steps"] == "1,000,000"
    assert "800" in browser.each(f"{chart('loss')} text")
    assert len(browser.each(".not-finite")) == 1

    browser.mouse(chart("loss"), "Pressed", across=0.4)
    browser.mouse(chart("loss"), "Released", across=0.6)
    assert "800" not in browser.each(f"{chart('loss')} text")
    browser.mouse(chart("loss"))
    assert "mean of values from 0 to 6" in browser.each("#tip td")[2]


def test_odd_values_and_damaged_files(browser):
    Path("odd").mkdir()
    Path("odd/metrics.csv").write_text(
        "step,epoch,never,flat,huge,tiny,once\n"
        "1,0,nan,0,-1.7e308,1e-320,\n2,0,inf,0,1.7e308,0,-3\n3,0,-inf,0,1,1e-300,\n4,0,1"
    )
    Path("odd/run.json").write_text("[" * 100_000)
    Path("odd/summary.json").write_text('{"status": "fini')
    Path("odd/confusion_matrix.csv").write_text("class,a,b\na,1\n")
    Path("bare").mkdir()
    Path("bare/hparams.json").write_text("{}")
    show(browser, "odd", "bare")
    assert browser.rows("#runs")[0]["never"] == "-∞"
    [problems] = browser.each("#problems pre")
    assert all(name in problems for name in ("run.json", "summary.json", "confusion_matrix.csv"))
    assert len(browser.each("#curves svg")) == 5
    browser.click("#curves input[type=checkbox]")
    for name in ("never", "flat", "huge", "tiny", "once"):
        browser.mouse(chart(name))
        assert browser.each("#tip td")[0] == "odd"
    assert not any("NaN" in drawn for drawn in browser.each("svg", "node.innerHTML"))


def test_many_classes_get_a_picture_and_their_worst_mistakes(browser):
    names = [f"c{i}" for i in range(300)]
    rows = [[name, *(9 * (other == name) for other in names)] for name in names]
    rows[7][1 + 250] = 4
    write_csv("many/confusion_matrix.csv", [["class", *names], *rows])
    write_csv("many/metrics.csv", [["step", "epoch"]])
    show(browser, "many")
    assert browser.each("canvas", "node.width") == [300]
    assert browser.rows("#classes") == [
        {"true": "c7", "most often taken for": "c250", "samples": "4"}
    ]


def test_a_sweep(browser):
    # It is given --x VALUE --run-dir DIR.
    script = '[ "$2" != 9 ] && printf "step,loss\\n1,8\\n2,$2\\n" >"$4/metrics.csv"'
    flags = "--param x=3,1,9,2 --metric loss --sweep-dir sweep".split()
    run(LOCKSTEP, "sweep", *flags, "--", "sh", "-c", script, "trial").expect(0)
    show(browser, "sweep")
    assert [(row["x"], row["loss"], row["status"]) for row in browser.rows("#leaderboard")] == [
        *((x, x, "finished") for x in "123"),
        ("9", "", "failed"),
    ]
    [command] = browser.each("#best pre")
    assert "--x 1" in command and command in Path("sweep/best.sh").read_text()
    assert len(browser.each("#parameters circle")) == len(browser.each("#curves .line")) == 3


def test_a_sweeps_names_stay_text(browser):
    metric, parameter = NAMES[:2]
    Path("sweep").mkdir()
    plan = {"name": "n", "metric": metric, "mode": "min", "parameters": [{"name": parameter}]}
    Path("sweep/sweep.json").write_text(json.dumps({"format_version": 1, **plan}))
    rows = [[i, name, i / 2, "finished", 5, name, f"trial-{i}"] for i, name in enumerate(NAMES)]
    head = ["trial", parameter, metric, "status", "step", "cause", "run_dir"]
    write_csv("sweep/leaderboard.csv", [head, *rows])
    show(browser, "sweep")
    shown = browser.rows("#leaderboard")
    assert [row[parameter] for row in shown] == [row["cause"] for row in shown] == NAMES
    browser.mouse("#parameters circle")
    assert browser.each("#tip td")[:4] == [metric, "3.5", parameter, NAMES[-1]]
    assert browser.evaluate("window.broken") is None


def test_a_run_in_the_first_format(browser):
    shutil.copytree(ROOT / "tests/stored/format-1", "old", symlinks=True)
    assert run(LOCKSTEP, "report", "old").expect(0).out == "wrote old/report.html\n"
    browser.open("old/report.html")
    assert sorted(browser.each("#curves h3")) == sorted(list(metric_rows("old")[0])[2:])


def test_bad_arguments_are_refused(runs):
    Path("empty").mkdir()
    for arguments, cause in [
        ([], "no directory"),
        (["missing"], "there is no directory missing"),
        ([runs, "empty"], "empty is not a run directory"),
        ([runs, "--output", "empty"], "not a regular file"),
    ]:
        assert cause in run(LOCKSTEP, "report", *arguments).expect(2).err
    assert os.listdir() == ["empty"]
