"""The log is coloured only where someone will see colours."""

import contextlib
import os
import pty
import subprocess

import pytest

from tests.e2e.harness import TITAN
from tests.processes import MPIRUN, PATIENCE_SECONDS

JOB = (TITAN, "train", "--job.config_file=job.toml", "--training.steps=1", "--training.batch_size=1")
LAUNCHED = (MPIRUN, "2", *JOB)
COLOUR = "--metrics.enable_color_printing"


@pytest.mark.parametrize(
    ("command", "terminal", "variables", "coloured"),
    [
        ((*LAUNCHED, COLOUR), True, {}, True),
        ((*LAUNCHED, COLOUR), False, {}, False),
        ((*LAUNCHED, COLOUR), True, {"NO_COLOR": "1", "CLICOLOR_FORCE": "1"}, False),
        (LAUNCHED, True, {}, False),
        ((*JOB, COLOUR), True, {"NO_COLOR": ""}, True),
        ((*JOB, COLOUR), True, {"TERM": "dumb"}, False),
    ],
)
def test_colour(workspace, command, terminal, variables, coloured):
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    reader, writer = pty.openpty() if terminal else os.pipe()
    environment = inherited | {"TERM": "xterm"} | variables
    with subprocess.Popen(command, cwd=workspace.folder, env=environment, stderr=writer) as process:
        os.close(writer)
        log = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(reader, 4096):
                log += chunk
        os.close(reader)
        assert process.wait(PATIENCE_SECONDS) == 0
    assert b"loss: " in log
    assert (b"\x1b[" in log) == coloured
