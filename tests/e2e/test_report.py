"""`titan report`: the data in the page and, where Chromium is installed, what the page makes of it."""

import json
import random
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.e2e.harness import STEPS, TITAN, Workspace, titan
from tests.e2e.running import REFUSED
from tests.e2e.traces import PROFILE, having, read_trace
from tests.processes import run

MARKUP = "</script><img src=x><!-- <script> \"&amp;' {} \\ \u2028 naïve"


class Page(HTMLParser):
    def __init__(self, html: str):
        super().__init__()
        self.tags: list[tuple[str, dict]] = []
        self.text = ""
        self.runs = None
        self.in_code = False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.in_code = tag in ("script", "style")

    def handle_endtag(self, tag):
        self.in_code = False

    def handle_data(self, data):
        if not self.in_code:
            self.text += data
        elif self.tags[-1][1].get("id") == "data":
            self.runs = json.loads(data)

    def count(self, tag: str) -> int:
        return sum(name == tag for name, _ in self.tags)


def report(folder: Path, *runs: object) -> Page:
    titan("report", *runs, cwd=folder)
    return Page((folder / "report.html").read_text())


def write_metrics(folder: Path, lines: list[dict], tail: str = "") -> None:
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A profiled job of two stages, and its dump folder."""
    workspace = Workspace(tmp_path_factory.mktemp("pipeline"))
    job = workspace.train(
        4,
        *(
            "--parallelism.pipeline_parallel_degree=2",
            "--training.batch_size=2",
            f"--job.description={MARKUP}",
        ),
        *(PROFILE, "--profiling.profile_freq=3", "--profiling.enable_memory_snapshot"),
    )
    return job, workspace.folder / "run-0"


def test_the_page_holds_the_run_and_nothing_from_elsewhere(tmp_path, pipeline):
    job, folder = pipeline
    page = report(tmp_path, folder)
    assert not [attrs for _, attrs in page.tags if {"src", "href"} & attrs.keys()]
    assert page.count("script") == 3
    (shown,) = page.runs
    assert shown["notes"] == []
    assert shown["facts"]["description"] == MARKUP
    for key in ("loss", "grad_norm", "lr", "tokens_per_second"):
        assert [point[1] for point in shown["curves"][key]["points"]] == pytest.approx(
            job.column(key), rel=1e-5
        )
    stages = [sum(kinds.values()) for kinds in shown["facts"]["memory"]]
    assert (len(stages), max(stages)) == (2, job.metrics[0]["peak_memory_bytes"])
    assert [(rank["rank"], rank["step"]) for rank in shown["timeline"]] == [(0, STEPS), (2, STEPS)]
    for rank in shown["timeline"]:
        matmuls = having(read_trace(folder, STEPS, rank["rank"]), "matmul")
        (total,) = (total for total in rank["totals"] if shown["texts"][total[1]] == "matmul")
        assert total[3:] == [
            len(matmuls),
            pytest.approx(sum(s.end - s.begin for s in matmuls) / 1e3, abs=0.1),
        ]


@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")
def test_a_browser_draws_every_section_and_users_text_stays_text(tmp_path, pipeline):
    other = tmp_path / "<b>run"
    other.mkdir()
    write_metrics(other, [{"step": 1, "loss": 0, "validation_loss": 2.5}])
    report(tmp_path, pipeline[1], other)
    offline = (
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    )
    browser = ("chromium", "--headless", "--no-sandbox", *offline, "--dump-dom")
    result = run(*browser, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "report.html").as_uri())
    page = Page(result.stdout)
    assert "could not be drawn" not in page.text
    assert (page.count("canvas"), page.count("img")) == (6, 0)
    for text in (MARKUP, "<b>run", "2.5000", f"Timeline of step {STEPS}", "gathered weights"):
        assert text in page.text


def test_the_baseline_the_named_sets_and_the_corpora_are_curves(tmp_path):
    first = {"initial_validation_loss": 3, "initial_validation_losses": {MARKUP: 4}, "validation_loss": 2}
    corpora = {"a": {"share": 1, "loss": 5}, "b": {"share": 0, "loss": None}}
    line = {"step": 1, "tokens_seen": 70, "validation_losses": {MARKUP: 1}, "corpora": corpora}
    write_metrics(tmp_path, [first | line] * 2)
    curves = report(tmp_path, ".").runs[0]["curves"]
    assert {
        key: [point[:2] for point in curves[key]["points"]]
        for key in curves.keys() - {"last_step", "rewinds"}
    } == {
        "validation_loss": [[0, 3], [1, 2]],
        f"set {MARKUP}": [[0, 4], [1, 1]],
        "corpus a": [[1, 5]],
        "tokens_seen": [[1, 70]],
    }


@pytest.mark.parametrize("seed", range(3))
def test_only_the_lines_that_a_resume_kept_count(tmp_path, seed):
    generator = random.Random(seed)
    lines, kept, step = [], {}, 0
    for _ in range(300):
        step = (
            generator.randint(1, step)
            if step and generator.random() < 0.03
            else step + generator.randint(1, 9)
        )
        lines.append({"step": step, "loss": generator.randrange(1000)})
        if generator.random() < 0.2:
            lines[-1]["validation_loss"] = generator.choice([None, 1, 2.5])
        kept = {earlier: line for earlier, line in kept.items() if earlier < step} | {step: lines[-1]}
    write_metrics(tmp_path, lines, tail='{"step": 1, "loss": 7')
    (shown,) = report(tmp_path, ".").runs
    assert shown["notes"] == []
    for key in ("loss", "validation_loss"):
        expected = [[step, line[key]] for step, line in kept.items() if line.get(key) is not None]
        assert [point[:2] for point in shown["curves"].get(key, {"points": []})["points"]] == expected


def test_a_long_run_makes_a_small_page_that_keeps_its_spike(tmp_path):
    write_metrics(
        tmp_path, [{"step": step, "loss": 99 if step == 54_321 else 2} for step in range(1, 100_000)]
    )
    (shown,) = report(tmp_path, "metrics.jsonl").runs
    assert (tmp_path / "report.html").stat().st_size < 100_000
    points = shown["curves"]["loss"]["points"]
    assert [point for point in points if point[3] > 2] == [[54_350, pytest.approx(2 + 97 / 50), 2, 99]]
    assert points[-1][0] == 99_999


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("run.json", "facts"),
        ("profile_traces/iteration_6/rank0_trace.json", "timeline"),
        ("memory_snapshot/rank0_memory_snapshot.json", "snapshot"),
        ("metrics.jsonl", "curves"),
    ],
)
def test_a_missing_or_damaged_file_costs_only_its_part(tmp_path, pipeline, name, lost):
    path = shutil.copytree(pipeline[1], tmp_path / "run") / name
    (whole,) = report(tmp_path, "run").runs
    for content in (path.read_bytes()[:100] + b"\n", b'{"version": 2, "otherData": {"version": 2}}\n', None):
        path.write_bytes(content) if content else path.unlink()
        (shown,) = report(tmp_path, "run").runs
        assert shown[lost] != whole[lost]
        assert all(shown[part] for part in {"facts", "timeline", "snapshot", "curves"} - {lost})
        assert content is None or [name in note for note in shown["notes"]] == [True]


def test_an_earlier_runs_trace_is_not_shown_as_this_ones(workspace):
    elsewhere = f"--profiling.save_traces_folder={workspace.folder}/traces"
    for flags in ((PROFILE, "--profiling.profile_freq=3"), ()):
        assert workspace.launch(1, "--job.dump_folder=run", elsewhere, *flags).returncode == 0
    (shown,) = report(workspace.folder, "run").runs
    assert shown["timeline"] == []
    assert "earlier run" in shown["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "usage"),
        (["nowhere"], "nowhere"),
        (["empty"], "empty has no metrics"),
        ([".", "--job.device=cpu"], "--job.device"),
        ([".", "--output", "metrics.jsonl"], "--output"),
    ],
)
def test_refusals(tmp_path, arguments, named):
    (tmp_path / "empty").mkdir()
    write_metrics(tmp_path, [{"step": 1, "loss": 1}])
    result = run(TITAN, "report", *arguments, cwd=tmp_path)
    assert result.returncode == REFUSED
    assert named in result.stderr
    assert not (tmp_path / "report.html").exists()
