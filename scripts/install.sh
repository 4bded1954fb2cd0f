#!/usr/bin/env bash
# Builds and installs a copy that needs no checkout, with the Parquet reader and the Python helpers' packages.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

if (($# != 1)) || [[ -z $1 || $1 == -* ]]; then die "usage: $0 PREFIX"; fi
prefix=$(readlink -m -- "$1")

with_build_lock prepare_product
with_build_lock prepare_parquet
with_build_lock install_dependencies python
cmake --install "$build" --prefix "$prefix" >/dev/null
python_environment=$prefix/venv
install_python_packages "$root"/scripts/{jinja2,wandb}-requirements.txt
say "Installed. Put $prefix/bin on PATH, and run titan-train."
