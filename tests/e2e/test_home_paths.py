"""A leading `~` is the home folder, though no shell expands it in a file or after a flag's `=`."""

import pwd
import re
import shutil
from pathlib import Path

import pytest

from tests.e2e.harness import STEPS, TITAN, read_metrics, titan
from tests.processes import run


def test_a_job_reads_and_writes_under_home(workspace, baseline):
    home = workspace.folder / "home"
    home.mkdir()
    for name in ("job.toml", "corpus.jsonl"):
        shutil.move(workspace.folder / name, home)
    flags = (
        "--job.dump_folder=~/run",
        "--training.dataset_path=",
        "--training.dataset_mixture=1:~/corpus.jsonl",
        "--training.token_cache_dir=~/tokens",
        "--checkpoint.enable_checkpoint",
        "--checkpoint.folder=~/saved",
    )
    result = workspace.launch(1, *flags, HOME=home, CONFIG_FILE="~/job.toml")
    assert result.returncode == 0, result.stderr
    assert [row["loss"] for row in read_metrics(home / "run")] == baseline.column("loss")
    assert list((home / "tokens").rglob("*.tokens"))

    titan("report", home / "run", "--output=~/run.html", cwd=workspace.folder, HOME=home)
    assert (home / "run.html").exists()
    generated = run(TITAN, "generate", home / f"saved/step-{STEPS}", "--tokenizer=~/absent", HOME=home)
    assert f"{home}/absent" in generated.stderr
    assert not list(workspace.folder.rglob("~"))


def path_options(*flags):
    """As `titan config` prints them."""
    return {
        f"{section}.{key}": value
        for section, table in re.findall(r"^\[(\w+)\]$(.*?)(?=^\[|\Z)", titan("config", *flags), re.M | re.S)
        for key, value in re.findall(r'^(\w+) = "(.*)"$', table, re.M)
        if key.endswith(("_path", "_dir", "folder", "save_config_file", "hardware"))
    }


@pytest.mark.parametrize("path", ["~", "~/a/*.txt", f"~{pwd.getpwuid(0).pw_name}/a", "a~", "a/~/b"])
def test_every_option_that_is_a_path_expands_it_as_python_does(tmp_path, path):
    options = path_options()
    assert len(options) >= 15
    (tmp_path / "job.toml").write_text("".join(f'{option} = "{path}"\n' for option in options))
    expanded = path_options(f"--job.config_file={tmp_path}/job.toml")
    assert expanded == dict.fromkeys(options, str(Path(path).expanduser()))


@pytest.mark.parametrize(("path", "cause"), [("~/a", "HOME is not set"), ("~no-one/a", "no user no-one")])
def test_an_unknown_home_is_refused(path, cause):
    result = run(TITAN, "config", f"--job.dump_folder={path}", HOME=None)
    assert result.returncode == 2
    assert "--job.dump_folder" in result.stderr
    assert cause in result.stderr
