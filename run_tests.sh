#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. The last line counts them.
# TITAN_WERROR=ON makes compiler warnings in the product errors.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/scripts/setup.sh"

(($# == 0)) || die "$0 takes no arguments; docs/development.md shows how to run some of the tests"

with_build_lock prepare_tests

cd "$root"
reports=$build/reports
rm -rf "$reports"
mkdir "$reports"

# The count of cases is read from each program's output, so none of it may be cut.
status=0
ctest --test-dir "$build" --parallel "$(nproc)" --timeout 900 --no-tests=error --output-on-failure \
  --output-junit "$reports/ctest.xml" --test-output-size-passed 100000000 --test-output-size-failed 100000000 ||
  status=1
"$python_environment/bin/python" -m pytest --numprocesses "$(($(nproc) < 4 ? $(nproc) : 4))" \
  --junit-xml "$reports/pytest.xml" || status=1
"$python_environment/bin/python" scripts/count_tests.py "$reports/ctest.xml" "$reports/pytest.xml" || status=1
exit "$status"
