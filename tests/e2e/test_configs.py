import pytest

from tests.e2e.harness import titan
from tests.processes import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "train_configs").glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_config_loads_and_its_printed_form_loads_back(path, tmp_path):
    printed = titan("config", f"--job.config_file={path}")
    assert "[training]" in printed
    (tmp_path / "copy.toml").write_text(printed)
    assert titan("config", f"--job.config_file={tmp_path / 'copy.toml'}") == printed
