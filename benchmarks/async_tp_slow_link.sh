#!/usr/bin/env bash
# Shows async TP's overlap on the CPU: two ranks talk TCP over a loopback that is throttled to RATE, in a network
# namespace of their own. Prints the median seconds per step. Needs root, iproute2, Open MPI 4 and a built product.
set -euo pipefail
cd "$(dirname -- "$0")/.."

if [[ ${1:-} != --inside ]]; then exec unshare --net benchmarks/async_tp_slow_link.sh --inside; fi
ip link set lo up
export TITAN_MPI_SHARED_MEMORY=0 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMP_NUM_THREADS=1

readonly tokens=1024 steps=7
outputs=$(mktemp -d)
trap 'rm -r "$outputs"' EXIT

measure() {
  local label=$1
  shift
  scripts/mpirun.sh 2 build/bin/titan train --job.device=cpu --job.dump_folder="$outputs" --metrics.log_freq=1 \
    --checkpoint.enable_checkpoint=false \
    --model.dim=1024 --model.ffn_dim=3072 --model.n_layers=4 --training.mixed_precision_param=float32 \
    --training.batch_size=4 --training.seq_len=$((tokens / 4)) --training.steps=$steps --training.compile \
    --activation_checkpoint.mode=none --parallelism.tensor_parallel_degree=2 "$@" 2>"$outputs/log" ||
    { cat "$outputs/log" >&2 && exit 1; }
  sed -E '1,2d; s/.*"tokens_per_second": ([0-9.]+).*/\1/' "$outputs/metrics.jsonl" | sort -n |
    awk -v label="$label" -v tokens=$tokens '{ rate[NR] = $1 } END { printf "%-22s %.2f s\n", label, tokens / rate[(NR + 1) / 2] }'
}

measure "fast link, plain TP"
tc qdisc add dev lo root tbf rate "${RATE:-1gbit}" burst 128k latency 1s
measure "slow link, plain TP"
measure "slow link, async TP" --parallelism.enable_async_tensor_parallel
