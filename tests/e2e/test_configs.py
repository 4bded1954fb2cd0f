import json

import pytest

from tests.e2e.harness import titan
from tests.processes import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "train_configs").glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_config_loads_and_its_printed_form_loads_back(path, tmp_path):
    printed = titan("config", f"--job.config_file={path}")
    assert "[training]" in printed
    (tmp_path / "copy.toml").write_text(printed)
    assert titan("config", f"--job.config_file={tmp_path / 'copy.toml'}") == printed


def test_a_job_saves_its_resolved_config_as_json(workspace):
    flags = (
        "--job.save_config_file=notes/config.json",
        "--training.max_norm=inf",
        '--job.description=a "b"\t',
    )
    workspace.train(2, *flags, "--training.steps=1", "--job.ignore_unknown_keys", "--fork.option=3")
    saved = json.loads((workspace.folder / "run-0/notes/config.json").read_text())
    assert (saved["training"]["max_norm"], saved["job"]["description"]) == ("inf", 'a "b"\t')
    assert (saved["model"]["dim"], saved["model"]["head_dim"]) == (64, None)
    assert saved["training"]["dataloader"]["pin_memory"] is False
    assert saved["compile"]["components"] == ["model", "loss"]
