"""Weights & Biases, offline: what its client has stored, and that no fault of it stops a run."""

import json
import shutil

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.e2e.harness import STEPS

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_PROJECT": "tests"}
JOB = ("--metrics.enable_wandb", "--checkpoint.enable_checkpoint", "--checkpoint.interval=3")


def records_in(path):
    """A header of 7 bytes, and LevelDB's log: blocks of 32 KiB, of fragments with 7 such bytes each."""
    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # the whole, or its last part
            yield Record.FromString(record)
            record = b""


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_the_config_and_metrics_arrive_and_a_resume_goes_on_with_the_run(workspace):
    variables = OFFLINE | {"HOME": workspace.folder}
    job = workspace.train(2, *JOB, **variables)
    (first,) = workspace.folder.glob("run-0/wandb/offline-run-*/*.wandb")
    records = list(records_in(first))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, values_of(run.config.update)["optimizer"]["lr"]) == ("tests", 3e-3)
    rows = [values_of(record.history.item) for record in records if record.HasField("history")]
    assert [(row["step"], row["loss_metrics/global_avg_loss"], row["n_tokens_seen"]) for row in rows] == [
        (row["step"], row["loss"], row["tokens_seen"]) for row in job.metrics
    ]

    shutil.rmtree(workspace.folder / f"run-0/checkpoint/step-{STEPS}")
    assert workspace.launch(2, *JOB, "--job.dump_folder=run-0", **variables).returncode == 0
    names = [path.name for path in workspace.folder.glob("run-0/wandb/offline-run-*/*.wandb")]
    assert names == [first.name] * 2


@pytest.mark.parametrize("helper", ["absent", "exit 1", "sleep 6; exit 1"])
def test_a_helper_that_fails_or_does_not_read_costs_no_step(workspace, helper):
    python = workspace.folder / "python"
    if helper != "absent":
        python.write_text(f"#!/bin/sh\n{helper}\n")
        python.chmod(0o755)
    # The lines of so many steps overfill the socket.
    flags = (
        "--metrics.enable_wandb",
        "--training.steps=500",
        "--training.batch_size=1",
        "--model.n_layers=1",
    )
    job = workspace.train(1, *flags, **OFFLINE, TITAN_PYTHON=python)
    assert len(job.metrics) == 500
    assert job.log.count("Nothing more is logged to W&B") == 1
