"""The kernel cache, and what happens when the compiler fails."""

import pytest

COMPILE = "--training.compile"


@pytest.fixture
def broken_compiler(tmp_path):
    path = tmp_path / "broken-c++"
    path.write_text("#!/bin/sh\necho 'out of semicolons' >&2\nexit 1\n")
    path.chmod(0o755)
    return path


def test_a_second_run_compiles_nothing(workspace):
    def run_and_list_cache():
        curve = workspace.train(2, COMPILE, "--compile.cache_dir=kernels").curve
        libraries = (workspace.folder / "kernels").rglob("*.so")
        return curve, {path: path.stat().st_ino for path in libraries}

    curve, libraries = run_and_list_cache()
    assert libraries
    assert run_and_list_cache() == (curve, libraries)


def test_a_failed_compile_is_an_error_with_the_compilers_output(workspace, broken_compiler):
    result = workspace.launch(2, COMPILE, CXX=broken_compiler)
    assert 1 <= result.returncode <= 125
    assert "out of semicolons" in result.stderr


def test_falling_back_trains_and_says_why(workspace, baseline, broken_compiler):
    job = workspace.train(1, COMPILE, "--compile.fall_back", CXX=broken_compiler)
    assert "out of semicolons" in job.log
    assert job.column("loss") == pytest.approx(baseline.column("loss"), abs=2e-5)


def test_eager_needs_no_compiler(workspace, baseline, broken_compiler):
    assert workspace.train(1, CXX=broken_compiler).curve == baseline.curve
