"""Generation on the stand-ins, against the CPU backend."""

import numpy as np
import pytest

from tests.cuda_jobs.conftest import STAND_INS
from tests.e2e.harness import titan
from tests.e2e.test_hugging_face import CONFIG, random_weights, write_folder
from tests.processes import run


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_greedy_tokens_are_the_cpus(host, dtype):
    model = host.workspace.folder / "model"
    write_folder(model, CONFIG, random_weights(CONFIG, np.float32), 1)
    flags = ("--tokenizer=", "--prompt=a rank", "--temperature=0", "--max_tokens=6", "--print_ids")
    command = ("generate", model, *flags, f"--dtype={dtype}")
    result = run(
        host.titan, *command, LD_LIBRARY_PATH=STAND_INS / "lib", STAND_IN_GPUS=1, XDG_CACHE_HOME=STAND_INS
    )
    assert "on CUDA stand-in" in result.stderr
    assert result.stdout == titan(*command, "--device=cpu"), result.stderr
