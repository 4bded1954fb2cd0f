#!/usr/bin/env bash
# Builds build/bin/titan-parquet, which reads Parquet and Arrow files for `titan`. The launchers do this too.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

(($# == 0)) || die "$0 takes no arguments"
with_build_lock prepare_product
with_build_lock prepare_parquet
say "Parquet and Arrow files can be read."
