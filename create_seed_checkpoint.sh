#!/usr/bin/env bash
# Saves step 0 of a job and stops. Nothing requires it: the starting weights depend only on debug.seed, under
# every layout. It takes run_llama_train.sh's flags and variables, and shards the model over NGPU ranks (1).
set -euo pipefail

export NGPU=${NGPU:-1}
exec "$(dirname -- "$(readlink -f -- "$0")")/run_llama_train.sh" "$@" \
  --checkpoint.create_seed_checkpoint \
  --training.global_batch_size=-1 \
  --parallelism.data_parallel_shard_degree=-1 \
  --parallelism.data_parallel_replicate_degree=1 \
  --parallelism.tensor_parallel_degree=1 \
  --parallelism.context_parallel_degree=1 \
  --parallelism.pipeline_parallel_degree=1
