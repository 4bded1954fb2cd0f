import re

from tests.e2e.harness import SEQ_LEN, TITAN
from tests.processes import MPIRUN, run


def doctor(workspace, ranks, *flags):
    command = (MPIRUN, ranks, TITAN, "doctor", "--job.config_file=job.toml", *flags)
    return run(*command, cwd=workspace.folder, **workspace.variables)


def test_a_sound_host_passes(workspace):
    result = doctor(workspace, 3)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in (
        r"MPI +\S*.*\d",
        r"ranks 0-2: .* on ",
        r"all \d+ cases give the same result",
        r"all \d+ cases are exact on 3 ranks",
        r"matmul \S+ in f32: median [\d.]+ .FLOP/s",
        r"reduce_scatter of \S+: [\d.]+ GB/s",
        r"Passed: 0 failed",
    ):
        assert len(re.findall(rf"^ *{line}", result.stdout, re.MULTILINE)) == 1, line


def test_a_bad_flag_is_refused_once(workspace):
    result = doctor(workspace, 2, "--job.devise=cpu")
    assert result.returncode == 2
    assert result.stderr.count("devise") == 1


def test_kernel_times_count_a_steps_launches(workspace):
    flags = ("--training.batch_size=1", "--training.global_batch_size=3", "--activation_checkpoint.mode=none")
    result = doctor(workspace, 1, "--kernels", f"--training.loss_chunk_tokens={SEQ_LEN}", *flags)
    assert result.returncode == 0, result.stderr
    rows = re.findall(
        r"^ +[\d.]+ +([\d.]+)% +(\d+) +[\d.e-]* +(\D+)$", result.stdout.split("\n\n")[0], re.MULTILINE
    )
    launches = {kind: int(count) for _, count, kind in rows}
    assert launches["attention"] == 3 * 2 * 2  # rounds, blocks, directions
    assert launches.pop("all") == sum(launches.values())
    assert 99.5 < sum(float(share) for share, _, kind in rows if kind != "all") < 100.5
