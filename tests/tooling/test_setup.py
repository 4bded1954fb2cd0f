"""run_llama_train.sh on pretend machines, whose PATH holds only basic utilities and stand-ins."""

import shutil
from pathlib import Path

import pytest

from tests.processes import ROOT, finish, run, started

UTILITIES = "bash cat chmod dirname env flock grep mkdir nproc readlink rm sed setsid sleep test touch true"

DEPENDENCIES = """
# group  probe       apt            conda-forge
product  cmake       cmake          cmake
product  widget      widget,libfoo  widget=2
product  <gadget.h>  libgadget-dev  -
tests    checker     checker        checker
"""

STAND_INS = {
    "g++": 'if [[ -e $MACHINE/gadget.h ]]; then grep -F "<gadget.h>"; fi',
    "cmake": 'touch "$4/build.ninja"',
    "ninja": """
        mkdir "$2/building" || exit 1
        sleep "${BUILD_SECONDS:-0}"
        rm -r "$2/building"
        mkdir -p "$2/bin"
        [[ -x $2/bin/titan ]] || cat "$MACHINE/titan" >"$2/bin/titan"
        chmod +x "$2/bin/titan"
        echo 'ninja: no work to do.'
        exit "${BUILD_STATUS:-0}"
    """,
    "mpirun": '[[ $1 == --version ]] || exec "${@:3}"',
}
APT = """
    [[ ${APT_STATUS:-0} == 0 ]] || exit "$APT_STATUS"
    if [[ $* == *install* ]]; then touch "$MACHINE"/{gadget.h,bin/widget}; chmod +x "$MACHINE/bin/widget"; fi
"""
CONDA = """
    mkdir -p "$5/conda-meta"
    for package in "${@:9}"; do touch "$5/conda-meta/${package%%=*}-1.0-0.json"; done
    exit "${CONDA_STATUS:-0}"
"""
SUDO = '[[ $1 == -n ]] && shift; exec "$@"'


class Machine:
    def __init__(self, folder: Path):
        self.folder = folder
        self.checkout = folder / "check out"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        self.launcher = shutil.copy(ROOT / "run_llama_train.sh", self.checkout)
        (self.checkout / "scripts" / "dependencies.txt").write_text(DEPENDENCIES)
        (folder / "bin").mkdir()
        for name in UTILITIES.split():
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name, script in STAND_INS.items():
            self.add(name, script)
        self.add("id", "echo 1000")
        (folder / "titan").write_text(
            '#!/usr/bin/env bash\necho "$PWD|$LOG_RANK|$*|${PATH%%:*}"\nexit "${TITAN_STATUS:-0}"\n'
        )
        unset = ["NGPU", "CONFIG_FILE", "LOG_RANK", "TITAN_SETUP", "MPIRUN", "CONDA_EXE", "MAMBA_EXE"]
        self.variables = dict.fromkeys(unset) | {"PATH": folder / "bin", "MACHINE": folder}

    def add(self, name: str, script: str = "") -> None:
        path = self.folder / "bin" / name
        path.write_text(f'#!/usr/bin/env bash\necho "$*" >>"$MACHINE/{name}.calls"\n{script}\n')
        path.chmod(0o755)

    def calls(self, name: str) -> list[str]:
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def launch(self, *flags: str, **variables: object):
        return run(self.launcher, *flags, cwd=self.folder, **self.variables | variables)


@pytest.fixture
def bare(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def ready(bare):
    bare.add("widget")
    (bare.folder / "gadget.h").touch()
    return bare


@pytest.mark.parametrize("root", [True, False], ids=["root", "sudo"])
def test_apt_installs_only_what_is_missing_and_only_once(bare, root):
    bare.add("apt-get", APT)
    bare.add("micromamba", CONDA)
    bare.add(*(("id", "echo 0") if root else ("sudo", SUDO)))
    first, second = bare.launch(), bare.launch()
    assert (first.returncode, second.returncode) == (0, 0)
    assert "Installing with apt: widget libfoo libgadget-dev\n" in first.stderr
    _update, install = bare.calls("apt-get")
    assert install.endswith("--no-install-recommends widget libfoo libgadget-dev")
    assert bool(bare.calls("sudo")) != root
    assert not bare.calls("micromamba")
    assert second.stderr == ""


@pytest.mark.parametrize("tool", ["conda", "mamba", "micromamba"])
def test_conda_serves_a_user_whom_sudo_refuses(bare, tool):
    bare.add("apt-get", APT)
    bare.add("sudo", "exit 1")
    bare.add(tool, CONDA)
    first, second = bare.launch(), bare.launch()
    assert "Installing from conda-forge" in first.stderr
    (call,) = bare.calls(tool)
    assert call.startswith("create")
    assert call.endswith("--override-channels --channel conda-forge cmake widget=2")
    assert not bare.calls("apt-get")
    assert second.stdout.endswith(f"|{bare.checkout}/build/conda/bin\n")


def test_a_file_system_without_locks_still_launches(ready):
    (ready.folder / "bin" / "flock").unlink()
    ready.add("flock", "echo 'flock: Function not implemented' >&2; exit 65")
    result = ready.launch()
    assert result.returncode == 0, result.stderr
    assert "Waiting" not in result.stderr


def test_conda_takes_over_when_apt_fails(bare):
    bare.add("id", "echo 0")
    bare.add("apt-get", APT)
    bare.add("conda", CONDA)
    assert bare.launch(APT_STATUS=100).returncode == 0
    assert bare.calls("conda")


def test_a_failed_conda_environment_is_made_again(bare):
    bare.add("conda", CONDA)
    assert bare.launch(CONDA_STATUS=1).returncode == 1
    assert bare.launch().returncode == 0
    assert [call.split()[0] for call in bare.calls("conda")] == ["create", "create"]


def test_a_new_dependency_joins_the_conda_environment(ready):
    ready.add("conda", CONDA)
    ready.launch(TITAN_SETUP="conda")
    (ready.checkout / "scripts" / "dependencies.txt").write_text(DEPENDENCIES + "product extra extra extra\n")
    assert "build/conda: extra\n" in ready.launch().stderr
    assert [call.split()[0] for call in ready.calls("conda")] == ["create", "install"]


@pytest.mark.parametrize("forbidden", [False, True], ids=["no package manager", "TITAN_SETUP=none"])
def test_what_is_missing_is_listed(bare, forbidden):
    if forbidden:
        bare.add("id", "echo 0")
        bare.add("apt-get", APT)
        bare.add("conda", CONDA)
    result = bare.launch(TITAN_SETUP="none" if forbidden else None)
    assert result.returncode == 1
    assert "\n  widget\n  <gadget.h>\n" in result.stderr
    assert "apt-get install widget libfoo libgadget-dev\n" in result.stderr
    assert not bare.calls("cmake")


@pytest.mark.parametrize(
    ("wanted", "found", "configurations"), [("ON", "OFF", 2), ("ON", "ON", 1), ("OFF", "OFF", 1)]
)
def test_a_toolkit_that_comes_after_the_first_launch_is_looked_for(ready, wanted, found, configurations):
    ready.launch()
    cache = f"TITAN_CUDA:BOOL={wanted}\nTITAN_CUDA_FOUND:INTERNAL={found}\n"
    (ready.checkout / "build" / "CMakeCache.txt").write_text(cache)
    assert ready.launch(CUDA_HOME=ready.folder).returncode == 0
    assert len(ready.calls("cmake")) == configurations


def test_defaults(ready):
    config = ready.checkout / "train_configs" / "debug_model.toml"
    assert ready.launch().stdout.startswith(f"{ready.folder}|0|train --job.config_file={config}|")
    assert ready.calls("mpirun")[-1].startswith("-n 8 ")
    assert ready.calls("ninja")[0].endswith(" product")


def test_settings_and_status_pass_through(ready):
    result = ready.launch("--a.b", "c d", NGPU=3, CONFIG_FILE="my.toml", LOG_RANK="0,2", TITAN_STATUS=9)
    assert result.returncode == 9
    assert "|0,2|train --job.config_file=my.toml --a.b c d|" in result.stdout
    assert ready.calls("mpirun")[-1].startswith("-n 3 ")


@pytest.mark.parametrize("variable", [{"NGPU": "0"}, {"NGPU": "two"}, {"TITAN_SETUP": "yum"}])
def test_a_bad_variable_is_refused(ready, variable):
    result = ready.launch(**variable)
    assert result.returncode == 1
    assert next(iter(variable)) in result.stderr


def test_an_old_program_does_not_run_after_a_failed_build(ready):
    ready.launch()
    result = ready.launch(BUILD_STATUS=1)
    assert (result.returncode, result.stdout) == (1, "")


def test_a_python_package_is_installed_only_for_a_job_that_needs_it(ready):
    for name in {"cp", "cmp"} - set(UTILITIES.split()):
        (ready.folder / "bin" / name).symlink_to(shutil.which(name))
    ready.add("python3", '[[ $2 != venv ]] || { mkdir -p "$3/bin" && cp "$MACHINE/bin/pip" "$3/bin"; }')
    ready.add("pip")
    ready.launch()
    assert ready.calls("pip") == []
    ready.add("titan", "[[ $2 != --needs ]] || printf 'fine-tuning\\njinja2\\n'")
    shutil.copy(ready.folder / "bin" / "titan", ready.checkout / "build" / "bin")
    assert ready.launch().returncode == ready.launch().returncode == 0
    (call,) = ready.calls("pip")
    assert call.endswith("scripts/jinja2-requirements.txt")
    assert "train_configs/fine_tuning.toml" in ready.calls("mpirun")[-1]


def test_arrow_is_tried_once_and_only_a_job_that_reads_parquet_fails_without_it(ready):
    ready.add("ninja", '[[ $3 != -t ]] || exec test -e "$2/arrow"' + STAND_INS["ninja"])
    ready.add("cmake", 'if [[ $* == *-G* ]]; then touch "$4/build.ninja"; fi')
    ready.add("python3", "[[ $* == *--version ]]")  # it has pip, but does not reach PyPI
    first, second = ready.launch(), ready.launch()
    assert (first.returncode, second.returncode) == (0, 0)
    assert "Going on without Parquet" in first.stderr
    assert second.stderr == ""

    ready.add("titan", "[[ $2 != --needs ]] || echo parquet")
    shutil.copy(ready.folder / "bin" / "titan", ready.checkout / "build" / "bin")
    result = ready.launch()
    assert result.returncode == 1
    assert "pyarrow==" in ready.calls("python3")[-1]
    assert "CMAKE_PREFIX_PATH" in result.stderr

    ready.add("conda", CONDA)
    assert ready.launch().returncode == ready.launch().returncode == 0
    (call,) = ready.calls("conda")
    assert call.endswith("build/arrow --override-channels --channel conda-forge libparquet")
    assert ready.calls("ninja")[-1].endswith(" titan-parquet")


def test_racing_launches_build_one_at_a_time(ready):
    variables = ready.variables | {"BUILD_SECONDS": 0.3}
    with started(ready.launcher, **variables) as first, started(ready.launcher, **variables) as second:
        assert (finish(first).returncode, finish(second).returncode) == (0, 0)
    assert len(ready.calls("cmake")) == 1
