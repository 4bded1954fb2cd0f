#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/scripts/setup.sh"

usage() {
  cat <<EOF
Usage: [NGPU=8] [NNODES=1] [CONFIG_FILE=FILE] $0 [--search] [--section.option=VALUE ...]

Installs what is missing, builds when needed, and plans a job: its memory, traffic and estimated speed.
One process does it, with no GPU, tokenizer or data. docs/planning.md explains the result.

  NGPU          ranks on each node (default: 8)
  NNODES        nodes (default: 1)
  CONFIG_FILE   the job's TOML file, which flags override (default: as for run_llama_train.sh)

  --search                               rank the layouts that fit, and print their flags
  --memory_estimation.hardware=NAME      A100, H100 (the default), H200, B200, or a profile's file
  --memory_estimation.disable_fake_mode  also run one rank's step here, and measure its memory

A job that does not fit is a finding, and the status is still 0. It is 2 when the job is refused.

EOF
}

for argument in "$@"; do
  if [[ $argument == --help || $argument == -h ]]; then usage; fi
done

with_build_lock prepare_product
flags=()
for argument in "$@"; do [[ $argument == --search || $argument == --ranks=* ]] || flags+=("$argument"); done
config_file=$("$root/scripts/default_config.sh" "$build/bin/titan" "$root/train_configs" "${flags[@]}")
exec "$build/bin/titan" plan --job.config_file="$config_file" "$@"
