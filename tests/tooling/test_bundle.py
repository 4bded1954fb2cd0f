"""The bundle, unpacked elsewhere and run on the CPU at tiny sizes."""

import re
import shutil

import pytest

from tests.processes import ROOT, run

OPEN_MPI_4 = shutil.which("mpirun") and re.search(r"Open ?(MPI|RTE)\) 4\.", run("mpirun", "--version").stdout)
pytestmark = pytest.mark.skipif(not OPEN_MPI_4, reason="a bundle needs Open MPI 4")

# Stands for titan in the bundle: runs on the "GPU" end at other losses, and float8 crashes.
BROKEN_TITAN = """#!/bin/bash
[[ $* != *enable_float8_linear* ]] || { echo "it broke"; exit 9; }
[[ $1 == train ]] || exit 0
[[ $* =~ dump_folder=([^ ]*) ]] && folder=${BASH_REMATCH[1]}
case $folder in *-cpu) loss=5 ;; *documents) loss=nan ;; *fsdp*) loss=5.1 ;; *) loss=5 ;; esac
mkdir -p "$folder"
echo '{"step": 1, "loss": '$loss', "grad_norm": 1, "lr": 1}' >"$folder/metrics.jsonl"
"""


def report_of(bundle, *options):
    folder = bundle.parent / "report"
    variables = {"PYTHON": "false", "XDG_CACHE_HOME": bundle.parent / "cache"}
    result = run(bundle / "gpu_report.sh", "--tiny", "--cpu", "--seconds=8000", *options, folder, **variables)
    assert (folder / "report.txt").read_text() == result.stdout, result.stderr
    return result


def test_the_bundle_runs_on_its_own_libraries_and_reports_failures(tmp_path):
    archive = tmp_path / "bundle.tar.gz"
    made = run(ROOT / "scripts" / "bundle.sh", archive, TITAN_SETUP="none")
    assert made.returncode == 0, made.stderr
    assert run("tar", "-xzf", archive, "-C", tmp_path).returncode == 0
    bundle = (tmp_path / "titan-bundle").rename(tmp_path / "moved")

    sound = report_of(bundle)
    assert sound.returncode == 0, sound.stdout
    assert re.search(rf"MPI +Open MPI \S+ +{re.escape(str(bundle))}/lib/", sound.stdout)
    assert len(re.findall(r"^ok +\S+ +loss within", sound.stdout, re.MULTILINE)) == 31
    assert len(re.findall(r"^[18]B\S* +\S+ +\d+ +[\d.]+$", sound.stdout, re.MULTILINE)) == 5 + 8 + 4 + 5
    assert sound.stdout.count("ms per block and sequence") == 2
    assert sound.stdout.count("Time per kernel class") == 6
    assert len(re.findall(r"^30B\S* +\S+ +\d+ +[\d.]+$", sound.stdout, re.MULTILINE)) == 2
    assert "  grouped float8 matmul\n" in sound.stdout

    (bundle / "bin" / "titan").write_text(BROKEN_TITAN)
    shutil.copy(shutil.which("true"), bundle / "bin" / "hardware_test")
    broken = report_of(bundle, "--only=checks")
    assert broken.returncode == 1
    assert "FAILED  graphs-float8: status 9" in broken.stdout
    assert "it broke" in broken.stdout
    assert "FAILED  fsdp-float32: loss within 2.0e-02" in broken.stdout
    assert "FAILED  eager-documents: loss within 1.0e+09" in broken.stdout
    assert "ok      context-parallel" in broken.stdout
