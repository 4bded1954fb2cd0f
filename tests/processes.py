"""Starting the project's programs from tests, so that none hangs a test or outlives it."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / "build" / "bin"
MPIRUN = ROOT / "scripts" / "mpirun.sh"
PATIENCE_SECONDS = 300

Result = subprocess.CompletedProcess[str]

# Under nohup or in a script's background these are ignored, which programs would inherit and no shell can
# undo. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@contextlib.contextmanager
def started(*command: object, cwd: Path = ROOT, **variables: object) -> Iterator[subprocess.Popen[str]]:
    """Keywords are environment variables; None removes one. The real Hugging Face hub is out of reach."""
    variables = os.environ | {"HF_HUB_OFFLINE": 1} | variables
    environment = {name: str(value) for name, value in variables.items() if value is not None}
    with subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for pid in [*descendants(process.pid), process.pid]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def finish(process: subprocess.Popen[str]) -> Result:
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(*command: object, cwd: Path = ROOT, **variables: object) -> Result:
    with started(*command, cwd=cwd, **variables) as process:
        return finish(process)


def live_processes() -> dict[int, tuple[int, str]]:
    """The parent and the name of each."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            head, _, tail = stat.read_text(errors="replace").rpartition(")")
            state, parent = tail.split()[:2]
            if state != "Z":
                found[int(stat.parent.name)] = (int(parent), head.partition("(")[2])
    return found


def descendants(ancestor: int) -> dict[int, str]:
    """The name of each."""
    processes = live_processes()
    family = {ancestor}
    while children := {pid for pid, (parent, _) in processes.items() if parent in family} - family:
        family |= children
    return {pid: processes[pid][1] for pid in family - {ancestor}}


def wait_until(condition: Callable[[], object], during: subprocess.Popen[str] | None = None) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert during is None or during.poll() is None, finish(during).stderr
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
