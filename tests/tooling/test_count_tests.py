"""The last line of run_tests.sh, from reports that the real CTest and pytest write."""

import sys

import pytest

from tests.processes import ROOT, run

ONE_PASSES = r"\033[0;32m[       OK ] \033[mA.B (1 ms)\n"
ONE_SKIPS = r"[  SKIPPED ] A.C (0 ms)\n[  SKIPPED ] 1 test, listed below:\n[  SKIPPED ] A.C\n"
ONE_FAILS = r"[  FAILED  ] A.D, where GetParam() = 1 (2 ms)\n[  FAILED  ] A.D, where GetParam() = 1\n"


def count(*reports):
    result = run(sys.executable, ROOT / "scripts" / "count_tests.py", *reports)
    assert (result.returncode == 0) == (" 0 failed" in result.stdout)
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"printf '{ONE_PASSES * 2}{ONE_SKIPS}'", "2 passed, 0 failed, 1 skipped"),
        (f"printf '{ONE_PASSES}{ONE_FAILS}'; exit 1", "1 passed, 1 failed, 0 skipped"),
        (f"printf '{ONE_PASSES}'; kill -KILL $$", "1 passed, 1 failed, 0 skipped"),
        (f"printf '{ONE_PASSES}YOU HAVE 2 DISABLED TESTS'", "1 passed, 0 failed, 2 skipped"),
        ("exit 77", "0 passed, 0 failed, 1 skipped"),
        (None, "0 passed, 1 failed, 0 skipped"),  # the program was never built
    ],
)
def test_counts_the_cases_inside_a_program(tmp_path, script, expected):
    program = tmp_path / "program"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    (tmp_path / "CTestTestfile.cmake").write_text(
        f'add_test(one "{program}")\nset_tests_properties(one PROPERTIES SKIP_RETURN_CODE 77)\n'
    )
    run("ctest", "--output-junit", tmp_path / "report.xml", cwd=tmp_path)
    assert count(tmp_path / "report.xml") == expected


def test_counts_pytest_and_a_missing_report(tmp_path):
    (tmp_path / "test_sample.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): assert False\ndef test_c(): pytest.skip()\n"
    )
    run(sys.executable, "-m", "pytest", "--junit-xml=report.xml", cwd=tmp_path)
    assert count(tmp_path / "report.xml", tmp_path / "absent.xml") == "1 passed, 2 failed, 1 skipped"
