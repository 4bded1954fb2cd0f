#!/usr/bin/env bash
# Checks and measures the program on this host's first GPU. Carries on past failures, and ends within the budget.
set -uo pipefail
bundle=$(dirname -- "$(readlink -f -- "$0")")
export LC_ALL=C

usage() {
  cat >&2 <<EOF
Usage: [PYTHON=python3] $0 [OPTION ...] [FOLDER]

Writes report.txt and logs.txt into FOLDER (default: ./gpu-report). Exits with 1 if a step failed.

  --only=checks, --only=speed   one half, with the whole budget
  --seconds=N                   the budget (default: 470)
  --tiny, --cpu                 tiny models, and the CPU in place of the GPU, for trying this script
EOF
  exit 2
}

folder=gpu-report device=cuda budget=470 only='' tiny=0
for argument; do
  case $argument in
    --only=checks | --only=speed) only=${argument#*=} ;;
    --seconds=*) budget=${argument#*=} ;;
    --tiny) tiny=1 ;;
    --cpu) device=cpu ;;
    -*) usage ;;
    *) folder=$argument ;;
  esac
done
[[ $budget =~ ^[1-9][0-9]*$ ]] || usage
python=${PYTHON:-python3}
mkdir -p -- "$folder" && : >"$folder/report.txt" && work=$(mktemp -d) && : >"$work/failed" || exit 2
trap 'cd "$work" && tail -v -n 300 -- failed ./*.log >"$OLDPWD/logs.txt"; cd / && rm -rf "$work"' EXIT
cd -- "$folder" || exit 2

small=(--model.flavor=debugmodel --model.n_layers=2 --model.n_kv_heads=2 --model.n_heads=4 --training.batch_size=2)
declare -A models=([1B]='--model.flavor=1B' [8B-8-blocks]='--model.flavor=8B --model.n_layers=8')
if ((tiny)); then
  shrink=(--model.dim=64 --model.ffn_dim=128 --training.seq_len=32)
  small+=("${shrink[@]}" --training.steps=3)
  timed=("${small[@]}" --model.vocab_size=272 --metrics.log_freq=1)
else
  small+=(--training.seq_len=256 --training.steps=8)
  timed=(--training.batch_size=1 --training.seq_len=8192 --training.steps=13 --metrics.log_freq=6)
fi
loss_chunks=--training.loss_chunk_tokens=4096 # twice the default; the peer holds all the logits

float8='--float8.enable_float8_linear --float8.enable_fsdp_float8_all_gather'
float8+=' --float8.precompute_float8_dynamic_scale_for_fsdp'
declare -A modes=(
  [eager]=''
  [compiled]='--training.compile'
  [graphs]='--training.compile --compile.backend=cudagraphs'
  [float8]="--training.compile $float8"
)

# Relative errors allowed in the loss and in the gradient norm. The devices add in different orders, and a narrow
# type turns that into whole steps of rounding.
declare -A tolerances=([float32]='1e-4 1e-3' [bfloat16]='2e-3 3e-2' [float8]='1e-2 1e-1')

say() { printf '%s\n' "$@" | tee -a report.txt; }
heading() { printf '\n== %s ==\n' "$1"; }
failed() {
  echo "FAILED  $1: $2"
  echo "$1" >>"$work/failed"
}

# step NAME SECONDS COMMAND...: logs to NAME.log. Prints nothing unless it fails.
step() {
  local name=$1 log=$work/$1.log limit=$(($2 * budget / 470)) status=0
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

# The largest relative difference in a metric between two runs; 1e9 where it is not a number.
difference() {
  paste <(column "$1" "$3") <(column "$2" "$3") | awk '
    { error = $0 ~ /^[0-9.e+-]+\t[0-9.e+-]+$/ && $2 > 0 ? ($1 - $2) / $2 : 1e9 }
    error < 0 { error = -error }
    error > worst { worst = error }
    END { printf "%.1e", NR ? worst : 1e9 }'
}

# curve NAME RANKS PRECISION FLAGS: trains on the device and on the CPU, which needs no compiler, and compares.
curve() {
  local name=$1 flags loss norm most_loss most_norm
  read -ra flags <<<"${small[*]} ${*:4} --training.mixed_precision_param=${3/float8/bfloat16}"
  flags+=(--training.warmup_steps=2 --metrics.log_freq=1)
  titan_step "$name" 60 "$2" train "${flags[@]}" || return
  device=cpu titan_step "$name-cpu" 60 "$2" train "${flags[@]}" --compile.backend=aot_eager || return
  loss=$(difference "$name" "$name-cpu" loss)
  norm=$(difference "$name" "$name-cpu" grad_norm)
  read -r most_loss most_norm <<<"${tolerances[$3]}"
  local result="loss within $loss (allowed: $most_loss), gradient norm within $norm (allowed: $most_norm)"
  if awk "BEGIN { exit !($loss <= $most_loss && $norm <= $most_norm) }"; then
    printf 'ok      %-24s %s\n' "$name" "$result"
  else
    failed "$name" "$result"
  fi
}

check_operations() {
  heading "The operation table (titan doctor --all; its rates suffer from the checks that run beside it)"
  titan_step doctor 150 1 doctor --all
  output_of doctor
  grep -i 'cudnn' "$work/doctor.log" | grep '^\[rank' | cut -d ' ' -f 4- | cut -c 1-300 | uniq
}

check_row_kernels() {
  heading "Generated kernels against a float64 reference"
  step hardware_test 150 "$bundle/launch.sh" 1 env TITAN_TEST_DEVICE="$device" hardware_test \
    --gtest_color=no && output_of hardware_test | tail -n 2
}

check_with_sanitizer() {
  heading "compute-sanitizer on a small job (compiled, float8, document masks)"
  local program tool flags
  program=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer)
  if [[ ! $program || $device == cpu ]]; then
    echo "skipped: it needs a GPU, and compute-sanitizer on PATH"
    return
  fi
  read -ra flags <<<"${modes[float8]} --training.document_masking"
  for tool in memcheck racecheck; do
    local only_ours=()
    [[ $tool == memcheck ]] || only_ours=(--kernel-name kns=titan_) # racecheck is slow
    step "$tool" 75 "$bundle/launch.sh" 1 "$program" --tool "$tool" "${only_ours[@]}" --report-api-errors no \
      --error-exitcode 1 titan train --job.device=cuda --job.dump_folder="$work/$tool" "${small[@]}" "${flags[@]}" \
      --training.steps=1 && echo "ok      $tool: $(grep SUMMARY "$work/$tool.log")"
  done
}

check_one_rank() {
  heading "Jobs against the CPU's curves"
  curve eager-float32 1 float32
  curve compiled-bfloat16 1 bfloat16 "${modes[compiled]}"
  curve graphs-float8 1 float8 "${modes[graphs]} $float8"
  curve eager-documents 1 bfloat16 --training.document_masking
  curve compiled-float8-rowwise 1 float8 "${modes[compiled]} --float8.enable_float8_linear --float8.recipe_name=rowwise"
}

check_two_ranks() {
  heading "Two ranks on one GPU: titan doctor (the warning about sockets is expected, and rates mean nothing)"
  titan_step two-rank-doctor 150 2 doctor
  output_of two-rank-doctor | sed -n '/^Collectives/,$p'
}

check_two_rank_jobs() {
  heading "Two ranks on one GPU: jobs against the CPU's curves"
  curve fsdp-float32 2 float32
  curve fsdp-graphs-float8 2 float8 "${modes[graphs]} $float8"
  curve async-tensor-parallel 2 bfloat16 "${modes[compiled]} --parallelism.tensor_parallel_degree=2" \
    --parallelism.enable_async_tensor_parallel
  curve context-parallel 2 bfloat16 --parallelism.context_parallel_degree=2
}

check_pipelines() {
  local stages=--parallelism.pipeline_parallel_degree=2 schedule=--parallelism.pipeline_parallel_schedule
  heading "Pipelines on one GPU against the CPU's curves"
  curve pipeline-parallel 2 bfloat16 "$stages"
  curve zero-bubble-graphs 2 bfloat16 "${modes[graphs]} $stages $schedule=zbv_zero_bubble --model.n_layers=4"
  curve interleaved-3d-float8 8 float8 "${modes[float8]} $stages $schedule=interleaved_1f1b --model.n_layers=4" \
    --parallelism.tensor_parallel_degree=2
}

# The checks run side by side, since most of their time goes to compiling on the host.
run_checks() {
  local check checks=(operations row_kernels with_sanitizer one_rank two_ranks two_rank_jobs pipelines) i pids=()
  for check in "${checks[@]}"; do
    "check_$check" >"$work/$check.txt" 2>&1 &
    pids+=($!)
  done
  for i in "${!checks[@]}"; do
    wait "${pids[i]}"
    cat "$work/${checks[i]}.txt"
  done
}

# measure MODEL MODE
measure() {
  local name=$1-$2 flags
  if [[ $2 == pytorch ]]; then
    read -ra flags <<<"${models[$1]} ${modes[compiled]}"
    step "$name" 110 "$python" "$bundle/benchmarks/pytorch_peer.py" --job.device="$device" \
      --job.dump_folder="$work/$name" "${flags[@]}" "${timed[@]}" || return
  else
    read -ra flags <<<"${models[$1]} ${modes[$2]} $loss_chunks"
    titan_step "$name" 60 1 train "${flags[@]}" "${timed[@]}" --checkpoint.enable_checkpoint=false || return
  fi
  # The line before the last covers steps 7 to 12; the last has only one step.
  rates[$name]=$(column "$name" tokens_per_second | tail -n 2 | head -n 1)
  column "$name" peak_memory_bytes | tail -n 1 | awk -v model="$1" -v mode="$2" -v rate="${rates[$name]}" \
    '{ printf "%-12s %-9s %10.0f %9.2f\n", model, mode, rate, $1 / 2 ^ 30 }'
}

# ratio MODEL MODE BASE_MODE TARGET
ratio() {
  [[ ${rates[$1-$2]-} && ${rates[$1-$3]-} ]] || return 0
  awk "BEGIN { printf \"%-12s %s / %s = %.2f (target on an H100: $4)\n\", \"$1\", \"$2\", \"$3\", \
    ${rates[$1-$2]} / ${rates[$1-$3]} }"
}

# What matters most comes first, in case time runs out.
run_speed() {
  local model mode flags order=(compiled pytorch float8 eager)
  local -A rates=()
  heading "Speed: ${timed[*]}"
  ((!tiny)) || echo "Both models are replaced by a tiny one, so these figures mean nothing."
  echo "bfloat16, no activation checkpointing. pytorch is FSDP2 with torch.compile on each block and on the loss."
  echo "Memory is what the program allocates, and what PyTorch's allocator reserves."
  if ! "$python" -c 'import importlib.util as u; exit(u.find_spec("torch") is None)' 2>/dev/null; then
    echo "skipped: PyTorch, which $python does not have"
    order=(compiled float8 eager)
  fi
  printf '%-12s %-9s %10s %9s\n' model mode tokens/s 'peak GiB'
  for mode in "${order[@]}"; do
    for model in 1B 8B-8-blocks; do measure "$model" "$mode"; done
  done
  for model in 1B 8B-8-blocks; do
    ratio "$model" compiled pytorch 1.15
    ratio "$model" float8 compiled 1.25
  done
  grep -hs 'tiled path' "$work"/{1B,8B}*.log | cut -d ' ' -f 4- | sort -u
  grep -hs '^PyTorch [0-9]' "$work"/*-pytorch.log | sort -u
  for mode in compiled float8; do
    for model in 1B 8B-8-blocks; do
      heading "Kernels: $model, $mode"
      read -ra flags <<<"${models[$model]} ${modes[$mode]} $loss_chunks"
      titan_step "$model-$mode-kernels" 40 1 doctor --kernels "${flags[@]}" "${timed[@]}" &&
        output_of "$model-$mode-kernels"
    done
  done
}

say "torchtitan_cpp $(<"$bundle/VERSION") on $device, $(date -u '+%F %R') UTC, $(nproc) CPU cores"
if [[ $device == cuda ]]; then
  visible=${CUDA_VISIBLE_DEVICES:-0}
  export CUDA_VISIBLE_DEVICES=${visible%%,*}
  say "$(timeout 10 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>&1)"
fi
deadline=$budget
if [[ $only != speed ]]; then
  [[ $only ]] || deadline=$((budget * 3 / 10))
  run_checks | tee -a report.txt
  deadline=$budget
fi
[[ $only == checks ]] || run_speed | tee -a report.txt

mapfile -t failures <"$work/failed"
say "" "Took $SECONDS s. Failed steps: ${failures[*]:-none}"
((${#failures[@]} == 0))
