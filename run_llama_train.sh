#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/scripts/setup.sh"

usage() {
  cat <<EOF
Usage: [NGPU=8] [CONFIG_FILE=FILE] [LOG_RANK=0] $0 [--section.option=VALUE ...]

Installs what is missing, builds when needed, and trains on this host.

  NGPU         ranks: one per GPU, or CPU processes where there is no GPU (default: 8)
  CONFIG_FILE  the job's TOML file, which flags override (default: train_configs/debug_model.toml)
  LOG_RANK     the ranks that log, separated by commas (default: 0)
  TITAN_SETUP  where missing dependencies come from: auto, apt, conda or none (default: auto)

EOF
}

ranks=${NGPU:-8}
config_file=${CONFIG_FILE:-$root/train_configs/debug_model.toml}
export LOG_RANK=${LOG_RANK:-0}

for argument in "$@"; do
  if [[ $argument == --help || $argument == -h ]]; then
    usage
    with_build_lock prepare_product
    exec "$build/bin/titan" train --help
  fi
done

[[ $ranks =~ ^[1-9][0-9]*$ ]] || die "NGPU is '$ranks'; it must be a whole number of ranks, at least 1"
with_build_lock prepare_product
exec "$root/scripts/mpirun.sh" "$ranks" "$build/bin/titan" train --job.config_file="$config_file" "$@"
