import json
import re
from collections import Counter

import pytest

from tests.e2e.harness import TITAN
from tests.processes import MPIRUN, ROOT, run

PLANNER = ROOT / "run_memory_estimation.sh"
PRESETS = [
    path
    for path in sorted((ROOT / "train_configs").glob("*.toml"))
    if path.stem not in ("debug_model", "fine_tuning")
]


def launch(workspace, *flags, **variables):
    variables = workspace.variables | {"NGPU": 1, "NNODES": 1, "CONFIG_FILE": "job.toml"} | variables
    return run(PLANNER, "--job.dump_folder=planned", *flags, cwd=workspace.folder, **variables)


def plan(workspace, *flags, **variables):
    """What is printed, and plan.json."""
    result = launch(workspace, *flags, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout, json.loads((workspace.folder / "planned" / "plan.json").read_text())


def write_profile(workspace, **fields):
    (workspace.folder / "profile.json").write_text(json.dumps({"version": 1, "base": "H100"} | fields))
    return "--memory_estimation.hardware=profile.json"


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (3, "--training.batch_size=1 --training.global_batch_size=12"),
        (4, "--parallelism.pipeline_parallel_degree=2 --parallelism.tensor_parallel_degree=2"),
        (4, "--parallelism.context_parallel_degree=2 --parallelism.data_parallel_replicate_degree=2"),
    ],
    ids=["accumulating FSDP", "PP x TP", "HSDP x CP"],
)
def test_the_plan_has_the_memory_and_traffic_of_the_real_job(workspace, ranks, flags):
    flags = ("--training.batch_size=3", "--training.steps=2", *flags.split())
    logged = workspace.train(ranks, *flags).metrics[-1]
    _, planned = plan(workspace, *flags, NGPU=ranks)
    assert planned["peak_memory_bytes"] == logged["peak_memory_bytes"]
    first = planned["pipeline_ranks"][0]
    assert sum(first["memory_bytes"].values()) == first["peak_memory_bytes"]
    for key in ("bytes", "calls"):
        totals = Counter()
        for flow in first["communication"]:
            totals[flow["collective"]] += flow[key]
        assert totals == Counter(logged[f"comm_{key}"])


@pytest.mark.parametrize("path", PRESETS, ids=lambda path: path.stem)
def test_a_preset_verifies_and_fits_the_hardware_that_its_header_names(workspace, path):
    gpus, hardware = re.search(r"for (\d+) (\w+)s\b", path.read_text().splitlines()[0]).groups()
    flag = f"--memory_estimation.hardware={hardware}"
    text, planned = plan(workspace, flag, CONFIG_FILE=path, NGPU=8, NNODES=int(gpus) // 8)
    assert (planned["ranks"], planned["verified"], planned["fits"]) == (int(gpus), True, True)
    assert "ESTIMATE" in text
    assert 0.25 < planned["estimate"]["mfu"] < 0.7


def test_not_fitting_is_a_finding_and_the_search_mends_it(workspace):
    job = {"CONFIG_FILE": ROOT / "train_configs" / "llama3_8b.toml", "NGPU": 2}
    flags = ("--training.batch_size=8", "--training.seq_len=4096", "--model.n_layers=16")
    flags += ("--activation_checkpoint.mode=none", "--memory_estimation.hardware=a100")
    text, planned = plan(workspace, *flags, **job)
    assert "DOES NOT FIT" in text
    assert not planned["fits"]

    text, searched = plan(workspace, "--search", *flags, **job)
    seconds = [layout["estimate"]["step_seconds"] for layout in searched["layouts"]]
    assert len(seconds) > 3
    assert seconds == sorted(seconds)
    for layout in (searched["layouts"][0], searched["layouts"][-1]):
        assert " ".join(layout["flags"]) in text
        _, mended = plan(workspace, *flags, *layout["flags"], **job)
        assert mended["fits"]
        assert mended["global_batch_size"] == planned["global_batch_size"]
        assert mended["estimate"] == layout["estimate"]


def test_a_job_refused_for_memory_is_told_a_layout_that_fits(workspace):
    flags = ("--training.batch_size=4000000",)
    refused = workspace.launch(2, *flags)
    assert refused.returncode == 2
    (suggested,) = re.findall(r"^ +(--training\.batch_size=.*)$", refused.stderr, re.MULTILINE)
    _, planned = plan(workspace, *flags, *suggested.split(), NGPU=2)
    assert planned["fits"]
    assert planned["global_batch_size"] == 8000000


def test_a_model_too_large_for_any_layout_is_told_why(workspace):
    result = launch(workspace, "--search", CONFIG_FILE=ROOT / "train_configs" / "llama3_70b.toml", NGPU=8)
    assert result.returncode == 2
    assert "alone take 1.03TiB" in result.stderr


def test_the_launcher_plans_instead_of_training_when_asked(workspace):
    result = workspace.launch(2, "--memory_estimation.enabled", "--training.dataset_path=absent.jsonl")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("dp_shard=2") == 1
    assert "No time is estimated" in result.stdout
    assert [path.name for path in (workspace.folder / "outputs").iterdir()] == ["plan.json"]


def test_a_real_step_takes_the_planned_memory(workspace):
    flags = ("--training.batch_size=2048", "--parallelism.tensor_parallel_degree=2", "--model.vocab_size=272")
    text, planned = plan(workspace, "--memory_estimation.disable_fake_mode", *flags, NGPU=4)
    assert "measured" in text
    assert planned["peak_memory_bytes"] > 100 << 20
    assert -2 << 20 < planned["measured_memory_bytes"] - planned["peak_memory_bytes"] < 40 << 20


def test_the_doctors_profile_gives_an_estimate_for_the_links_that_it_saw(workspace):
    command = (MPIRUN, 2, TITAN, "doctor", "--job.device=cpu", "--profile", "new/measured.json")
    result = run(*command, cwd=workspace.folder, **workspace.variables)
    assert result.returncode == 0, result.stderr
    flag = "--memory_estimation.hardware=new/measured.json"
    assert plan(workspace, flag, NGPU=2)[1]["estimate"]["step_seconds"] > 0
    text, planned = plan(workspace, flag, NGPU=2, NNODES=2)
    assert planned["estimate"] is None
    assert "network_bandwidth" in text


@pytest.mark.parametrize(
    ("path", "named"), [("job.toml/a.json", "job.toml"), ("~", "is a folder"), ("new/", "is a folder")]
)
def test_a_profile_that_cannot_be_written_is_refused_before_it_is_measured(workspace, path, named):
    command = (MPIRUN, 2, TITAN, "doctor", "--job.device=cpu", f"--profile={path}")
    result = run(*command, cwd=workspace.folder, **workspace.variables)
    assert result.returncode == 2
    assert named in result.stderr
    assert not (workspace.folder / "cache").exists(), "kernels were compiled"


def test_a_slower_network_shows_as_exposed_communication(workspace):
    job = {"CONFIG_FILE": ROOT / "train_configs" / "llama3_1b.toml", "NGPU": 8, "NNODES": 2}
    fast, slow = (
        plan(workspace, write_profile(workspace, network_bandwidth=rate), **job)[1]["estimate"]
        for rate in (50e9, 50e6)
    )
    assert fast["seconds"]["compute"] == slow["seconds"]["compute"]
    assert fast["seconds"]["exposed_by_dimension"]["dp_shard"] < 0.05 * fast["step_seconds"]
    assert slow["seconds"]["exposed_by_dimension"]["dp_shard"] > 0.8 * slow["step_seconds"]


@pytest.mark.parametrize(
    ("flag", "profile", "named"),
    [
        ("--ranks=0", None, "--ranks"),
        ("--ranks", None, "--ranks needs a value"),
        ("--memory_estimation.hardware=V100", None, "H200"),
        ("--memory_estimation.hardware=H100", None, "job.device"),
        ("--parallelism.tensor_parallel_degree=3", None, "tensor_parallel_degree"),
        ("--search", None, "titan doctor --profile"),
        ("--job.device=cuda", {"version": 2}, "version"),
        ("--job.device=cuda", {"base": "T4"}, "T4"),
        ("--job.device=cuda", {"bfloat16_flop": 1e12}, "bfloat16_flop"),
        ("--job.device=cuda", {"memory_bandwidth": 0}, "memory_bandwidth"),
        ("--job.device=cuda", {"memory_bytes": "80GB"}, "memory_bytes"),
    ],
)
def test_bad_input_is_refused_by_name(workspace, flag, profile, named):
    more = [write_profile(workspace, **profile)] if profile else []
    result = run(TITAN, "plan", "--job.config_file=job.toml", flag, *more, cwd=workspace.folder)
    assert result.returncode == 2
    assert named in result.stderr
