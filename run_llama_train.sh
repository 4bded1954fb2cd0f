#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/scripts/setup.sh"

usage() {
  cat <<EOF
Usage: [NGPU=8] [CONFIG_FILE=FILE] [LOG_RANK=0] [MAX_RESTARTS=0] $0 [--section.option=VALUE ...]

Installs what is missing, builds when needed, and trains on this host.

  NGPU          ranks: one per GPU, or CPU processes where there is no GPU (default: 8)
  CONFIG_FILE   the job's TOML file, which flags override (default: train_configs/debug_model.toml, or
                fine_tuning.toml there for a job that fine-tunes)
  LOG_RANK      the ranks that log, separated by commas (default: 0)
  MAX_RESTARTS  how often to start again, from the last checkpoint, after a crash (default: 0)
  TITAN_SETUP   where missing dependencies come from: auto, apt, conda or none (default: auto)

Ctrl-C, SIGTERM or SIGUSR1 finishes the step and saves; a second Ctrl-C stops at once.
Exit status: 0 when training is complete, 2 when it is refused or diverges, 3 when it is stopped.

EOF
}

ranks=${NGPU:-8}
config_file() { "$root/scripts/default_config.sh" "$build/bin/titan" "$root/train_configs" "$@"; }
export LOG_RANK=${LOG_RANK:-0}

for argument in "$@"; do
  if [[ $argument == --help || $argument == --help=* || $argument == -h ]]; then
    usage
    with_build_lock prepare_product
    exec "$build/bin/titan" train "$@"
  fi
done

[[ $ranks =~ ^[1-9][0-9]*$ ]] || die "NGPU is '$ranks'; it must be a whole number of ranks, at least 1"

# A signal during set-up lets an installation finish, but ends a build, which is in a process group of its own.
builder=''
trap '[[ -z $builder ]] || { kill -TERM -- "-$builder" 2>/dev/null && wait "$builder"; } || :; exit 3' INT TERM HUP USR1
with_build_lock install_dependencies product
set -m
{
  with_build_lock configure
  with_build_lock build_targets product
  with_build_lock prepare_for_job --job.config_file="$(config_file "$@")" "$@"
} </dev/null &
builder=$!
set +m
wait "$builder"

exec "$root/scripts/mpirun.sh" "$ranks" "$build/bin/titan" train --job.config_file="$(config_file "$@")" "$@"
