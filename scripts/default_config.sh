#!/usr/bin/env bash
# default_config.sh TITAN FOLDER [flags]: prints the job's TOML file. That is $CONFIG_FILE, or else one of FOLDER.
set -euo pipefail

if [[ ${CONFIG_FILE:-} ]]; then
  printf '%s\n' "$CONFIG_FILE"
elif [[ $("$1" config --needs "${@:3}" 2>/dev/null) == *fine-tuning* ]]; then
  printf '%s\n' "$2/fine_tuning.toml"
else
  printf '%s\n' "$2/debug_model.toml"
fi
