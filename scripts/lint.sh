#!/usr/bin/env bash
# Lints the given files and folders, or the whole project: clang-format and clang-tidy for C++, ShellCheck for
# scripts, Ruff and mypy for Python. Changes nothing.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

prepare_lint() {
  if ((${#python[@]})); then
    install_python_packages "$root/tests/requirements.txt" "$root"/scripts/{lint,jinja2,wandb}-requirements.txt
  fi
  configure TITAN_TESTS=ON TITAN_BENCHMARKS=ON
  build_targets build.ninja # lists new sources in compile_commands.json
}

with_build_lock install_dependencies product tests lint # git is among them

(($#)) || set -- "$root"
listing=$(git ls-files --cached --others --exclude-standard --full-name -- "$@" 2>/dev/null ||
  git -C "$root" ls-files --cached --others --exclude-standard -- "$@")
[[ $listing ]] || die "no files of the project in: $*"
cd "$root"

cpp=() sources=() shell=() python=() typed=()
while read -r file; do
  [[ -f $file ]] || continue
  case $file in
    *.cc) cpp+=("$file") sources+=("$file") ;;
    *.h | *.cu | *.cuh) cpp+=("$file") ;;
    *.sh | *.slurm | .ci/run | scripts/titan-train.in) shell+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done <<<"$listing"
with_build_lock prepare_lint

failed=()
# lint NAME FILE_COUNT COMMAND...
lint() { (($2 == 0)) || "${@:3}" || failed+=("$1"); }

tools=$python_environment/bin
lint clang-format ${#cpp[@]} clang-format-19 --dry-run --Werror "${cpp[@]}"
lint shellcheck ${#shell[@]} shellcheck --external-sources "${shell[@]}"
lint "ruff check" ${#python[@]} "$tools/ruff" check --quiet "${python[@]}"
lint "ruff format" ${#python[@]} "$tools/ruff" format --quiet --diff "${python[@]}"
lint mypy ${#typed[@]} "$tools/mypy" --no-error-summary "${typed[@]}"
lint clang-tidy ${#sources[@]} python3 scripts/tidy.py --jobs "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "${sources[@]}"

((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
say "Lint passed."
