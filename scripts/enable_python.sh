#!/usr/bin/env bash
# Installs into build/venv what `titan` needs for chat templates (jinja2) or for Weights & Biases (wandb). The launchers
# do this too, when a job first needs one.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

(($#)) || die "name what to install: jinja2, wandb or both"
for package in "$@"; do
  [[ $package == jinja2 || $package == wandb ]] || die "'$package' is neither jinja2 nor wandb"
  with_build_lock prepare_python "$package"
done
