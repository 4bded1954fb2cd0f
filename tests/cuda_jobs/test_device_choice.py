"""job.device, on hosts whose driver is a stand-in."""

import pytest

ONE_STEP = "--training.steps=1"


def assert_refused(result, *phrases):
    assert 1 <= result.returncode <= 125
    for phrase in phrases:
        assert phrase in result.stderr


def assert_trained(result, *phrases):
    assert result.returncode == 0, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def test_without_a_gpu_it_says_why_and_loads_no_plugin(host):
    host.plugin.unlink()
    host.plugin.write_text("not a library")
    assert_trained(host.launch(1, ONE_STEP, STAND_IN_GPUS=0), "Running on the CPU: no GPU is visible")
    assert_trained(host.launch(1, ONE_STEP, "--job.device=cpu"))
    assert_refused(host.launch(1), "cannot load the CUDA backend")


def test_a_broken_driver_is_refused_unless_the_cpu_is_asked_for(host):
    assert_refused(host.launch(1, STAND_IN_DRIVER_ERROR=803), "803")
    assert_trained(
        host.launch(1, ONE_STEP, "--job.device=cpu", STAND_IN_DRIVER_ERROR=803), "Training completed"
    )


def test_ranks_on_different_kinds_of_device_are_refused(host):
    wrapper = host.titan.with_name("only_rank_0_sees_gpus")
    wrapper.write_text(
        f'#!/bin/sh\nSTAND_IN_GPUS=$((2 - 2 * ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}})) exec {host.titan} "$@"\n'
    )
    wrapper.chmod(0o755)
    host.titan = wrapper
    assert_refused(host.launch(2), "rank 0 runs on a GPU but rank 1 on the CPU")


def test_a_gpu_without_the_plugin_is_refused(host):
    host.plugin.unlink()
    assert_refused(host.launch(1), "was not built")


def test_cuda_is_never_replaced_by_the_cpu(host):
    assert_refused(host.launch(1, "--job.device=cuda", STAND_IN_GPUS=0), "no GPU is visible")


@pytest.mark.parametrize("allocation", [{"SLURM_JOB_GPUS": 0}, {"SLURM_GPUS_ON_NODE": 8}], ids=str)
def test_a_job_that_slurm_gave_gpus_never_falls_back(host, allocation):
    assert_refused(host.launch(1, STAND_IN_GPUS=0, **allocation), "SLURM gave this job GPUs")


def test_more_ranks_than_gpus_names_what_fits(host):
    assert_refused(host.launch(3, STAND_IN_GPUS=2), "NGPU=2")
    assert_refused(host.launch(2, STAND_IN_GPUS=1, SLURM_GPUS_ON_NODE=1), "NGPU=1")


def test_ranks_that_slurm_hides_from_each_other_are_refused(host):
    assert_refused(host.launch(3, STAND_IN_GPUS=1, SLURM_GPUS_PER_TASK=1), "--gpu-bind=none")


def test_an_nccl_that_could_deadlock_or_cannot_overlap_is_refused(host):
    assert_refused(host.launch(3, STAND_IN_NCCL_VERSION=22605), "2.27.3 or later")
    assert_refused(host.launch(3, NCCL_LAUNCH_ORDER_IMPLICIT=0), "could deadlock")


def test_a_driver_that_serialises_collectives_is_named(host):
    assert_trained(host.launch(3, ONE_STEP, STAND_IN_DRIVER_VERSION=12020), "one collective at a time")
    assert "one collective at a time" not in host.launch(3, ONE_STEP).stderr


def test_the_plugins_refusals_and_log_belong_to_the_program(host):
    refused = host.launch(3, STAND_IN_CAPABILITY=75)
    assert_refused(refused, "8.0 or later")
    assert refused.returncode == host.launch(3, STAND_IN_GPUS=2).returncode
    # Only the first rank logs, though every rank plans the same attention.
    assert host.launch(3, ONE_STEP).stderr.count("warning: attention_backward") == 1
