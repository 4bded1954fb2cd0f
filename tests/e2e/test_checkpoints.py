"""Saving, resuming, stopping and exporting. tests/saving covers meshes and faults in depth."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tests.e2e import numpy_llama
from tests.e2e.harness import GLOBAL_BATCH, LAUNCHER, SEQ_LEN, STEPS, TITAN, Job, read_metrics, titan
from tests.processes import ROOT, descendants, finish, run, started, wait_until

SAVE = ("--job.dump_folder=run", "--checkpoint.enable_checkpoint", "--checkpoint.interval=2")
DELAYED_FLOAT8 = (
    "--training.mixed_precision_param=bfloat16",
    "--float8.enable_float8_linear",
    "--float8.enable_fsdp_float8_all_gather",
    "--float8.scaling_type_input=delayed",
    "--float8.scaling_type_weight=delayed",
)
LEAN_MUON = ("--optimizer.name=Muon", "--training.dtype=bfloat16", "--training.global_batch_size=12")
OFFLOAD = ("--training.enable_cpu_offload", "--activation_checkpoint.offload")
IN_BACKWARD = ("--optimizer.early_step_in_backward", "--training.max_norm=inf")
STOPPED, REFUSED = 3, 2


def train(workspace, ranks, *flags, **variables):
    """The metrics are this launch's lines only."""
    dump = workspace.folder / "run"
    before = (dump / "metrics.jsonl").read_text().count("\n") if (dump / "metrics.jsonl").exists() else 0
    result = workspace.launch(ranks, *SAVE, *flags, **variables)
    assert result.returncode == 0, result.stderr
    return Job(result.stderr, read_metrics(dump)[before:])


def checkpoint(workspace, step):
    return workspace.folder / "run" / "checkpoint" / f"step-{step}"


def saved(workspace):
    names = (path.name.removeprefix("step-") for path in workspace.folder.glob("run/checkpoint/step-*"))
    return sorted(int(name) for name in names if name.isdigit())


def go_back_to(workspace, step):
    for later in saved(workspace):
        if later > step:
            shutil.rmtree(checkpoint(workspace, later))


def read_checkpoint(folder):
    """Follows docs/checkpoints.md, with the safetensors library."""
    index = json.loads((folder / "index.json").read_text())
    shards = [load_file(folder / f"shard-{shard:05}.safetensors") for shard in range(index["shards"])]
    tensors = {}
    for name, entry in index["tensors"].items():
        whole = np.full(entry["shape"], np.nan).reshape(entry["shape"][0], -1)
        for shard, row, rows, col, cols in index["layouts"][entry["layout"]]:
            whole[row : row + rows, col : col + cols] = shards[shard][name].reshape(rows, cols)
        tensors[name] = whole.reshape(entry["shape"])
    return tensors


@pytest.mark.parametrize(
    "flags",
    [
        ("--metrics.log_freq=3", "--training.shuffle"),
        (*DELAYED_FLOAT8, "--checkpoint.async_mode=async"),
        (*DELAYED_FLOAT8, *LEAN_MUON, *OFFLOAD, "--checkpoint.async_mode=async"),
    ],
    ids=["shuffled, between two lines of metrics", "async, delayed float8", "Muon in bfloat16, offloaded"],
)
def test_resumes_bit_for_bit_again_and_again(workspace, flags):
    whole = train(workspace, 2, *flags)
    last = {path.name: path.read_bytes() for path in checkpoint(workspace, STEPS).iterdir()}
    for step in (2, 4):
        go_back_to(workspace, step)
        with (workspace.folder / "run" / "metrics.jsonl").open("a") as metrics:
            metrics.write('{"step": 7, "lo')
        job = train(workspace, 2, *flags)
        assert job.column("step") == [line for line in whole.column("step") if line > step]
        assert job.curve == whole.curve[-len(job.curve) :]
        assert {path.name: path.read_bytes() for path in checkpoint(workspace, STEPS).iterdir()} == last


def test_resumes_on_another_mesh_past_a_damaged_checkpoint(workspace, baseline):
    train(workspace, 2, "--parallelism.tensor_parallel_degree=2", f"--training.batch_size={GLOBAL_BATCH}")
    before = read_checkpoint(checkpoint(workspace, STEPS))
    go_back_to(workspace, 4)
    os.truncate(checkpoint(workspace, 4) / "shard-00001.safetensors", 1000)

    job = train(workspace, 3)
    assert "step-4/shard-00001.safetensors is damaged" in job.log
    assert job.column("loss") == pytest.approx(baseline.column("loss")[2:], abs=2e-5)
    after = read_checkpoint(checkpoint(workspace, STEPS))
    assert after.keys() == before.keys()
    for name, tensor in before.items():
        assert np.linalg.norm(after[name] - tensor) < 1e-3 * np.linalg.norm(tensor), name


def test_version_1_still_resumes(tmp_path):
    """Never regenerate this fixture. Four ranks wrote it, and `metrics.jsonl` is how their run went on."""
    fixture = Path(__file__).with_name("checkpoint_v1")
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    result = run(TITAN, "train", "--job.config_file=job.toml", cwd=tmp_path, XDG_CACHE_HOME=tmp_path)
    assert result.returncode == 0, result.stderr
    harmless = (" parallelism.", " training.batch_size", " activation_checkpoint.mode", "_float8_")
    for line in result.stderr.splitlines():
        assert "changed" not in line or any(option in line for option in harmless)
    assert "fold_adds" not in result.stderr
    assert "embedding_once" not in result.stderr
    job, expected = Job("", read_metrics(tmp_path / "run")), Job("", read_metrics(fixture))
    assert job.column("step") == expected.column("step") == [4, 5, 6]
    assert job.column("loss") == pytest.approx(expected.column("loss"), abs=2e-5)
    titan("export", "run/checkpoint/step-3", "exported", cwd=tmp_path)


def test_version_1_refuses_data_that_it_cannot_follow(tmp_path):
    shutil.copytree(Path(__file__).with_name("checkpoint_v1"), tmp_path, dirs_exist_ok=True)
    with (tmp_path / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"text": "more"}\n')
    result = run(TITAN, "train", "--job.config_file=job.toml", cwd=tmp_path, XDG_CACHE_HOME=tmp_path)
    assert (result.returncode, "checkpoint.allow_changes" in result.stderr) == (REFUSED, True)


def test_the_data_goes_on_by_samples(workspace):
    """With a learning rate of 0, a step's loss says which samples it had."""
    losses = train(workspace, 1, "--optimizer.lr=0").column("loss")

    def resumed(step, *flags):
        go_back_to(workspace, step)
        return train(workspace, 1, "--optimizer.lr=0", *flags)

    job = resumed(2, f"--training.batch_size={2 * GLOBAL_BATCH}", "--training.steps=3")
    assert "global batch size has changed from 6 to 12" in job.log
    assert job.column("loss") == pytest.approx([np.mean(losses[2:4])], abs=2e-6)

    skip = f"--checkpoint.skip_samples={GLOBAL_BATCH}"
    assert resumed(2, skip).column("loss")[:3] == losses[3:]
    assert resumed(4, skip).column("loss")[0] == losses[5], "a restart skips no more"
    assert resumed(2, "--checkpoint.exclude_from_loading=dataloader").column("loss") == losses[:4]

    shutil.copy(workspace.folder / "corpus.jsonl", workspace.folder / "other.jsonl")
    assert resumed(2, "--training.dataset_path=other.jsonl").column("loss") == losses[2:]


def test_starts_from_another_runs_checkpoint(workspace, baseline):
    train(workspace, 1)
    start = f"--checkpoint.initial_load_path={checkpoint(workspace, 2)}"
    assert workspace.train(1, start, "--checkpoint.initial_load_model_only=false").curve == baseline.curve[2:]

    # Leaving out all but the weights is the same as taking only the weights.
    steps = "--lr_scheduler.total_steps=6"
    fresh = workspace.train(1, start, steps, "--training.steps=4")
    excluded = "--checkpoint.exclude_from_loading=optimizer,lr_scheduler,dataloader"
    flags = (steps, "--checkpoint.load_step=2", excluded)
    assert train(workspace, 1, *flags, SLURM_RESTART_COUNT=1).curve == fresh.curve

    # Requeued after it has saved, that job neither goes back nor starts afresh a second time.
    go_back_to(workspace, 4)
    assert train(workspace, 1, *flags, SLURM_RESTART_COUNT=2).curve == fresh.curve[2:]


def test_a_seed_checkpoint_starts_the_same_run(workspace, baseline):
    variables = workspace.variables | {"CONFIG_FILE": "job.toml", "NGPU": None}
    flags = ("--job.dump_folder=run", "--parallelism.tensor_parallel_degree=2")
    result = run(ROOT / "create_seed_checkpoint.sh", *flags, cwd=workspace.folder, **variables)
    assert result.returncode == 0, result.stderr
    assert saved(workspace) == [0]
    assert train(workspace, 1, "--debug.seed=5").curve == baseline.curve


def stored_types(folder):
    with safe_open(folder / "shard-00000.safetensors", "numpy") as shard:
        names = shard.keys()
        return {name.rpartition(".")[2]: shard.get_slice(name).get_dtype() for name in names}


def test_state_changes_its_type_and_its_mesh_on_resuming(workspace, baseline):
    narrow = {"weight": "BF16", "exp_avg": "BF16", "exp_avg_sq": "BF16"}
    legs = (
        (1, ["--optimizer.state_dtype=bfloat16"], narrow | {"weight": "F32"}),
        (3, ["--training.dtype=bfloat16"], narrow),
        (2, OFFLOAD, dict.fromkeys(narrow, "F32")),
    )
    losses = []
    for ranks, flags, types in legs:
        last = len(losses) + 2
        job = train(
            workspace, ranks, *flags, f"--training.steps={last}", f"--lr_scheduler.total_steps={STEPS}"
        )
        losses += job.column("loss")
        assert stored_types(checkpoint(workspace, last)) == types
    assert 'training.dtype has changed from "bfloat16" to "float32"' in job.log
    assert losses == pytest.approx(baseline.column("loss"), abs=2e-3)


def test_another_optimizer_starts_only_when_told_to_start_afresh(workspace):
    train(workspace, 1, "--checkpoint.create_seed_checkpoint")
    train(workspace, 2, "--optimizer.name=Muon", "--training.steps=2")
    tensors = read_checkpoint(checkpoint(workspace, 2))
    assert {"layers.0.attention.wk.weight.momentum_buffer", "output.weight.exp_avg"} <= tensors.keys()
    refused = workspace.launch(2, *SAVE)
    assert refused.returncode == REFUSED
    assert "was trained with Muon, whose state AdamW cannot use" in refused.stderr
    assert train(workspace, 2, "--checkpoint.exclude_from_loading=optimizer").column("step") == [3, 4, 5, 6]


@pytest.mark.parametrize("more", [(), (*IN_BACKWARD, *OFFLOAD)], ids=["after", "in the backward pass"])
def test_a_step_that_is_not_finite_is_never_saved(workspace, more):
    flags = (*more, "--optimizer.lr=1e30", "--checkpoint.interval=1", "--checkpoint.async_mode=async")
    result = workspace.launch(2, *SAVE, *flags)
    assert result.returncode == REFUSED
    last = max(saved(workspace))
    assert f"step {last + 1} is not finite" in result.stderr
    assert "checkpoint.load_step" in result.stderr
    assert all(np.isfinite(tensor).all() for tensor in read_checkpoint(checkpoint(workspace, last)).values())


def endless(workspace, *flags):
    variables = workspace.variables | {"NGPU": 2, "CONFIG_FILE": "job.toml"}
    flags = (*SAVE, "--training.steps=10000000", "--metrics.log_freq=10000000", *flags)
    return started(LAUNCHER, *flags, cwd=workspace.folder, **variables)


def ranks_of(launcher):
    return sorted(pid for pid, name in descendants(launcher.pid).items() if name == "titan")


@pytest.mark.parametrize(
    ("number", "mode"),
    [(signal.SIGTERM, "disabled"), (signal.SIGUSR1, "async"), (signal.SIGINT, "async_with_pinned_mem")],
)
def test_a_signal_to_one_rank_saves_and_stops_all(workspace, number, mode):
    flags = (
        "--checkpoint.interval=1",
        "--checkpoint.interval_type=seconds",
        f"--checkpoint.async_mode={mode}",
    )
    with endless(workspace, *flags) as launcher:
        wait_until(lambda: saved(workspace), during=launcher)
        timed = saved(workspace)[0]
        os.kill(ranks_of(launcher)[-1], number)
        result = finish(launcher)
    assert result.returncode == STOPPED, result.stderr
    assert timed < saved(workspace)[-1] == read_metrics(workspace.folder / "run")[-1]["step"]


def test_a_signal_during_start_up_stops_cleanly(workspace):
    """The job cannot get past its config until the test writes it."""
    pipe = workspace.folder / "late.toml"
    os.mkfifo(pipe)
    with started(TITAN, "train", "--job.config_file=late.toml", *SAVE, cwd=workspace.folder) as rank:
        with pipe.open("w") as config:
            rank.send_signal(signal.SIGTERM)
            config.write((workspace.folder / "job.toml").read_text())
        result = finish(rank)
    assert result.returncode == STOPPED, result.stderr
    assert "during start-up" in result.stderr
    assert saved(workspace) == []


def test_a_second_interrupt_stops_at_once(workspace):
    pipe = workspace.folder / "never.toml"
    os.mkfifo(pipe)
    with started(TITAN, "train", f"--job.config_file={pipe}") as rank, pipe.open("w"):
        wait_until(lambda: rank.send_signal(signal.SIGINT) or rank.poll() is not None)
        assert rank.returncode == STOPPED


def test_an_export_that_overflows_can_be_repeated_in_a_wider_type(workspace):
    train(workspace, 1, "--optimizer.lr=1e6", "--training.steps=1")
    export = ("export", checkpoint(workspace, 1), workspace.folder / "exported")
    assert "choose a wider" in run(TITAN, *export, "--checkpoint.export_dtype=float16").stderr
    titan(*export, "--checkpoint.export_dtype=float32")
    assert max(abs(tensor).max() for tensor in load_file(export[2] / "model.safetensors").values()) > 65504


def test_exports_give_our_losses_in_an_independent_llama(workspace):
    flags = (
        "--checkpoint.model_weights_only",
        "--checkpoint.last_save_in_hf",
        "--checkpoint.export_dtype=float16",
    )
    train(workspace, 3, "--optimizer.lr=3e-2", "--model.rope_scaling=llama3.1", *flags)
    exported = workspace.folder / "exported"
    titan("export", checkpoint(workspace, 4), exported, "--checkpoint.export_dtype=float32")
    config = json.loads((exported / "config.json").read_text())
    tokens = np.concatenate(workspace.tokenize())
    batches = tokens[: STEPS * GLOBAL_BATCH * (SEQ_LEN + 1)].reshape(STEPS, GLOBAL_BATCH, SEQ_LEN + 1)
    loss = numpy_llama.loss(config, load_file(exported / "model.safetensors"), batches[4])
    assert loss == pytest.approx(read_metrics(workspace.folder / "run")[4]["loss"], abs=2e-5)
    assert run(TITAN, "export", checkpoint(workspace, 4), exported).returncode == REFUSED

    whole = read_checkpoint(checkpoint(workspace, STEPS))
    weights = read_checkpoint(checkpoint(workspace, f"{STEPS}-weights"))
    assert weights.keys() == {name for name in whole if "exp_avg" not in name}
    assert all(np.array_equal(tensor, whole[name].astype(np.float16)) for name, tensor in weights.items())
    head = load_file(checkpoint(workspace, f"{STEPS}-hf") / "model.safetensors")["lm_head.weight"]
    assert head.dtype == np.float16
    assert np.array_equal(head, weights["output.weight"])

    titan(
        "export",
        checkpoint(workspace, f"{STEPS}-weights"),
        exported / "bf16",
        "--checkpoint.export_dtype=bfloat16",
    )
    with safe_open(exported / "bf16" / "model.safetensors", "numpy") as file:
        assert file.get_slice("lm_head.weight").get_dtype() == "BF16"
