"""The parts of planning that open a GPU, on the stand-ins."""

import json

from tests.cuda_jobs.conftest import STAND_INS
from tests.processes import MPIRUN, run


def titan(host, ranks, *arguments):
    result = run(
        *(MPIRUN, ranks, host.titan, *arguments, f"--compile.cache_dir={STAND_INS / 'kernels'}"),
        *("--job.config_file=job.toml", "--job.device=cuda", "--training.batch_size=3"),
        cwd=host.workspace.folder,
        LD_LIBRARY_PATH=STAND_INS / "lib",
        STAND_IN_GPUS=ranks,
    )
    assert result.returncode == 0, result.stderr
    assert "no float32 attention" not in result.stderr or arguments[0] == "plan"


def read_plan(host):
    return json.loads((host.workspace.folder / "outputs" / "plan.json").read_text())


def test_one_gpu_runs_a_step_of_two_within_the_allowance(host):
    titan(host, 1, "plan", "--ranks=2", "--memory_estimation.disable_fake_mode")
    plan = read_plan(host)
    extra = plan["measured_memory_bytes"] - plan["peak_memory_bytes"]
    assert 0 <= extra <= plan["pipeline_ranks"][0]["library_allowance_bytes"]


def test_the_doctor_measures_a_profile_that_the_planner_takes(host):
    titan(host, 2, "doctor", "--profile=profile.json")
    titan(host, 1, "plan", "--ranks=2", "--memory_estimation.hardware=profile.json")
    plan = read_plan(host)
    assert "stand-in" in plan["hardware"]
    assert plan["estimate"]["step_seconds"] > 0
