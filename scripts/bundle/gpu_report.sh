#!/usr/bin/env bash
# Checks and measures the program on this host's GPUs. Carries on past failures, and ends within the budget.
set -uo pipefail
bundle=$(dirname -- "$(readlink -f -- "$0")")
export LC_ALL=C
readonly usual_seconds=560

usage() {
  cat >&2 <<EOF
Usage: [PYTHON=python3] $0 [OPTION ...] [FOLDER]

Writes report.txt and logs.txt into FOLDER (default: ./gpu-report). Exits with 1 if a step failed.

  --only=PART     checks, whole, speed, blocks or experts, which use the first GPU; or mesh, which needs several
  --seconds=N     the budget, which the parts share (default: $usual_seconds for each)
  --tiny, --cpu   tiny models, and two CPU ranks in place of the GPUs, for trying this script
EOF
  exit 2
}

folder=gpu-report device=cuda budget='' only='' tiny=0
for argument; do
  case $argument in
    --only=checks | --only=whole | --only=speed | --only=blocks | --only=experts | --only=mesh) only=${argument#*=} ;;
    --seconds=*) budget=${argument#*=} ;;
    --tiny) tiny=1 ;;
    --cpu) device=cpu ;;
    -*) usage ;;
    *) folder=$argument ;;
  esac
done
[[ $budget =~ ^([1-9][0-9]*)?$ ]] || usage
python=${PYTHON:-python3}
mkdir -p -- "$folder" && : >"$folder/report.txt" && work=$(mktemp -d) && : >"$work/failed" || exit 2
trap 'cd "$work" && tail -v -n 300 -- failed ./*.log >"$OLDPWD/logs.txt"; cd / && rm -rf "$work"' EXIT
cd -- "$folder" || exit 2

small=(--model.flavor=debugmodel --model.n_layers=2 --model.n_kv_heads=2 --model.n_heads=4 --training.batch_size=2)
if ((tiny)); then
  seq_len=32
  small+=(--model.dim=64 --model.ffn_dim=128 --training.seq_len="$seq_len" --training.steps=3)
  timed=("${small[@]}" --model.vocab_size=272 --metrics.log_freq=1)
else
  seq_len=8192
  small+=(--training.seq_len=256 --training.steps=8)
  timed=(--training.batch_size=1 --training.seq_len="$seq_len" --training.steps=13 --metrics.log_freq=6)
fi

float8=--float8.enable_float8_linear
declare -A modes=(
  [eager]=''
  [compiled]='--training.compile'
  [graphs]='--training.compile --compile.backend=cudagraphs'
  [float8]="--training.compile $float8"
  [delayed]="--training.compile $float8$(printf ' --float8.scaling_type_%s=delayed' input weight grad_output)"
  [pytorch]='--training.compile'
  [pytorch-float8]="--training.compile $float8"
  [pytorch-eager]=''
)

say() { printf '%s\n' "$@" | tee -a report.txt; }
heading() { printf '\n== %s ==\n' "$1"; }
failed() {
  echo "FAILED  $1: $2"
  echo "$1" >>"$work/failed"
}

# step NAME SECONDS COMMAND...: logs to NAME.log. Prints nothing unless it fails.
step() {
  local name=$1 log=$work/$1.log limit=$(($2 * share / usual_seconds)) status=0
  shift 2
  ((limit <= deadline - SECONDS)) || limit=$((deadline - SECONDS))
  if ((limit < 1)); then
    echo "not run" >"$log"
    failed "$name" "not run, for lack of time"
    return 1
  fi
  echo "\$ $*" >"$log"
  # The braces keep the shell's own word on a killed command out of the report.
  { timeout --kill-after=3 "$limit" "$@" >>"$log" 2>&1 </dev/null; } 2>/dev/null || status=$?
  case $status in
    0) return 0 ;;
    124 | 137) failed "$name" "stopped after $limit s" ;;
    *) failed "$name" "status $status" ;;
  esac
  tail -n 6 "$log" | cut -c 1-300 | sed 's/^/        /'
  return 1
}

# Prints a step's output without its command and log lines.
output_of() { grep -Ev '^(\$ |\[rank[0-9]+\]|$)' "$work/$1.log"; }

# NCCL accepts several ranks on one GPU only if they seem to be on different hosts. They then talk over loopback.
# shellcheck disable=SC2016 # each rank expands it
sharing=(env NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo
  bash -c 'NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK exec "$@"' bash)

# titan_step NAME SECONDS RANKS COMMAND FLAGS...
titan_step() {
  local prefix=()
  (($3 == 1)) || prefix=("${sharing[@]}")
  step "$1" "$2" "$bundle/launch.sh" "$3" "${prefix[@]}" titan "$4" --job.device="$device" \
    --job.dump_folder="$work/$1" --activation_checkpoint.mode=none "${@:5}"
}

# column NAME KEY: that metric, a line for each logged step.
column() { sed -E "s/.*\"$2\": ([^,}]*).*/\1/" "$work/$1/metrics.jsonl"; }

# shellcheck source=scripts/bundle/gpu_checks.sh
source "$bundle/gpu_checks.sh"
# shellcheck source=scripts/bundle/gpu_speed.sh
source "$bundle/gpu_speed.sh"

say "torchtitan_cpp $(<"$bundle/VERSION") on $device, $(date -u '+%F %R') UTC, $(nproc) CPU cores"
gpus=(0 1)
if [[ $device == cuda ]]; then
  mapfile -t gpus < <(timeout 10 nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null | grep '^GPU-')
  [[ ! ${CUDA_VISIBLE_DEVICES-} ]] || IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
  export CUDA_VISIBLE_DEVICES=${gpus[0]-0}
  say "$(timeout 10 nvidia-smi --query-gpu=name,driver_version,memory.total,power.limit --format=csv,noheader 2>&1)"
fi

parts=(checks whole speed blocks experts)
((${#gpus[@]} < 2)) || parts+=(mesh)
[[ ! $only ]] || parts=("$only")
share=$((${budget:-usual_seconds * ${#parts[@]}} / ${#parts[@]})) deadline=0
for part in "${parts[@]}"; do
  ((deadline += share)) # what a part leaves goes to the next
  if [[ $part == mesh ]] && ((${#gpus[@]} < 2)); then
    failed mesh "it needs two GPUs or more"
  else
    "run_$part"
  fi | tee -a report.txt
done

mapfile -t failures <"$work/failed"
say "" "Took $SECONDS s. Failed steps: ${failures[*]:-none}"
((${#failures[@]} == 0))
