#!/usr/bin/env bash
# Builds build/bin/titan-parquet, which reads Parquet for `titan`. The launchers do this for a job that needs it.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

(($# == 0)) || die "$0 takes no arguments"
with_build_lock prepare_product
with_build_lock prepare_parquet
say "Parquet files can be read."
