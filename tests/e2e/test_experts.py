"""Mixtures of experts, through the commands that users type."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.e2e.harness import TITAN, read_metrics, titan
from tests.e2e.test_families import prepare
from tests.families.record import AUX_LOSS_WEIGHT, RATE
from tests.processes import MPIRUN, ROOT, run

EP = "--parallelism.expert_parallel_degree="
CP = "--parallelism.context_parallel_degree="


@pytest.mark.parametrize(
    ("name", "ranks", "mesh"),
    [
        ("mixtral", 1, ()),
        (
            "qwen3_moe",
            4,
            (EP + "4", CP + "2", "--parallelism.tensor_parallel_degree=2", "--training.compile"),
        ),
        ("qwen3_moe_mixed", 4, (EP + "2", CP + "2", "--parallelism.data_parallel_replicate_degree=2")),
    ],
)
def test_balanced_training_follows_transformers(workspace, name, ranks, mesh):
    recording, _, flags = prepare(workspace, name)
    flags += (
        f"--moe.aux_loss_weight={AUX_LOSS_WEIGHT}",
        f"--optimizer.lr={RATE}",
        "--optimizer.weight_decay=0",
    )
    flags += (
        "--training.steps=3",
        "--training.warmup_steps=0",
        "--lr_scheduler.min_lr_factor=1",
        "--training.max_norm=inf",
    )
    job = workspace.train(ranks, *flags, *mesh)
    for key in ("loss", "aux_loss", "grad_norm"):
        assert job.column(key) == pytest.approx([step[key] for step in recording["steps"]], abs=2e-5), key


def test_a_collapsed_router_costs_repeated_steps_and_no_bit(workspace):
    _, tensors, flags = prepare(workspace, "qwen3_moe")
    tensors |= {name: 0 * tensor for name, tensor in tensors.items() if name.endswith("mlp.gate.weight")}
    save_file(tensors, workspace.folder / "model/model.safetensors")
    flags += (
        EP + "4",
        "--training.dataset_path=corpus.jsonl",
        "--checkpoint.allow_changes=tokenizer",
        "--training.steps=12",
    )
    flags += (
        "--float8.enable_float8_linear",
        "--float8.scaling_type_input=delayed",
        "--float8.scaling_type_weight=delayed",
    )
    flags += (
        "--training.frozen_modules=mlp.gate",
        "--profiling.enable_profiling",
        "--profiling.profile_freq=2",
    )
    job = workspace.train(4, *flags)
    roomy = workspace.train(
        4, *flags, "--parallelism.expert_dispatch=all_to_all", "--parallelism.expert_capacity_factor=inf"
    )
    assert job.curve == roomy.curve
    assert job.column("expert_imbalance") == [{"0": 4, "1": 4}] * 12
    assert [row["step"] for row in job.metrics if row["repeated_steps"]] == [1, 3, 6, 11]
    assert all(job.column("roomy_steps"))
    assert not any(roomy.column("roomy_steps"))


def test_a_run_resumes_with_another_degree_and_reports_its_routing(workspace):
    _, _, flags = prepare(workspace, "qwen3_moe_mixed")
    flags += ("--training.steps=4", "--checkpoint.enable_checkpoint", "--checkpoint.interval=2")
    flags += ("--optimizer.name=Muon", "--training.global_batch_size=6")
    whole = workspace.train(6, *flags, EP + "3")
    shutil.rmtree(workspace.folder / "run-0/checkpoint/step-4")
    result = workspace.launch(2, *flags, "--job.dump_folder=run-0", EP + "2")
    assert result.returncode == 0, result.stderr
    resumed = read_metrics(workspace.folder / "run-0")[-2:]
    assert [row["loss"] for row in resumed] == pytest.approx(whole.column("loss")[2:], abs=1e-4)

    titan("report", "run-0", "--output=report.html", cwd=workspace.folder)
    page = (workspace.folder / "report.html").read_text()
    assert '"aux_loss":{' in page
    assert '"imbalance layer 1"' in page
    assert '"imbalance layer 0"' not in page  # it is dense


def test_lora_adapts_the_attention_and_leaves_the_experts(workspace):
    _, tensors, flags = prepare(workspace, "mixtral")
    records = [{"prompt": f"{n} + 1 =", "completion": f" {n + 1}"} for n in range(60)]
    (workspace.folder / "sums.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    flags += ("--training.dataset_path=sums.jsonl", "--checkpoint.allow_changes=tokenizer", "--lora.rank=4")
    flags += ("--training.steps=3", "--training.global_batch_size=2")
    job = workspace.train(2, *flags, EP + "2")
    assert np.allclose(job.curve, workspace.train(1, *flags).curve, atol=1e-5)
    titan("export", "run-0/checkpoint/step-3", "merged", cwd=workspace.folder)
    merged = load_file(workspace.folder / "merged/model.safetensors")
    changed = {name for name in tensors if not np.array_equal(merged[name], tensors[name])}
    assert changed == {name for name in tensors if "self_attn" in name}


def test_a_score_does_not_depend_on_the_degree(workspace):
    recording, _, _ = prepare(workspace, "qwen3_moe")
    flags = (
        "eval",
        "model",
        "--training.dataset_path=tokens.npy",
        "--training.seq_len=72",
        "--training.mixed_precision_param=float32",
    )
    for more in ((), (EP + "4",), (EP + "2", "--parallelism.expert_dispatch=all_to_all")):
        result = run(
            MPIRUN, 4, TITAN, *flags, "--job.device=cpu", *more, cwd=workspace.folder, **workspace.variables
        )
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["loss"] == pytest.approx(recording["loss"], abs=1e-5)


def test_the_search_varies_the_degree(workspace):
    job = (
        "--job.config_file",
        ROOT / "train_configs/qwen3_30b_a3b.toml",
        "--model.n_layers=8",
        "--job.device=cuda",
    )
    titan("plan", *job, "--ranks=4", "--search", "--job.dump_folder=.", cwd=workspace.folder)
    layouts = json.loads((workspace.folder / "plan.json").read_text())["layouts"]
    assert {layout["mesh"]["ep"] for layout in layouts} == {1, 2, 4}
