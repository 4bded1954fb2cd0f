# shellcheck shell=bash disable=SC2154
# The checks of results. Sourced by gpu_report.sh, which sets the variables.

# Relative errors allowed in the loss and in the gradient norm. The devices add in different orders, and a narrow
# type turns that into whole steps of rounding.
declare -A tolerances=([float32]='1e-4 1e-3' [bfloat16]='2e-3 3e-2' [float8]='1e-2 1e-1')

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
  curve compiled-float8-rowwise 1 float8 "${modes[float8]} --float8.recipe_name=rowwise"
}

check_families() {
  local window='--model.sliding_window=24' ungrouped=--model.n_kv_heads=4
  heading "Other model families against the CPU's curves"
  curve qwen3-float8 1 float8 "${modes[float8]} --model.name=qwen3"
  curve mistral-window 1 bfloat16 "--model.name=mistral $window"
  curve qwen2-window-documents 2 bfloat16 "--model.name=qwen2 $window --training.document_masking" \
    --parallelism.context_parallel_degree=2
  curve pythia 1 bfloat16 "${modes[compiled]} --model.name=pythia $ungrouped"
  curve gpt2 1 float32 "--model.name=gpt2 $ungrouped"
}

check_fine_tuning() {
  local examples=$work/examples.jsonl lora='--lora.rank=8 --checkpoint.enable_checkpoint=false'
  heading "Fine-tuning on packed examples against the CPU's curves"
  tr -cd '[:alpha:] \n' <"$bundle/README.md" |
    sed -nE 's/^(.{10})(.{5,30}).*/{"prompt": "\1", "completion": "\2"}/p' >"$examples"
  curve packed-examples 1 bfloat16 "--training.dataset_mixture=1:$examples,1:builtin --training.dataset_path="
  curve lora-float8 1 float8 "${modes[graphs]} $float8 $lora --training.dataset_path=$examples"
  curve lora-tensor-parallel 2 bfloat16 "${modes[compiled]} $lora --training.dataset_path=$examples" \
    --parallelism.tensor_parallel_degree=2
}

check_optimizers() {
  local offload='--training.enable_cpu_offload --activation_checkpoint.offload --training.global_batch_size=8'
  heading "Optimizers and offloading against the CPU's curves"
  curve offload-graphs 1 bfloat16 "${modes[graphs]} $offload"
  curve lean-in-backward 1 bfloat16 "${modes[compiled]} --training.dtype=bfloat16" \
    --optimizer.early_step_in_backward --training.max_norm=inf
  curve muon-fsdp 2 bfloat16 "${modes[graphs]} --optimizer.name=Muon"
}

check_experts() {
  local sparse='--model.name=mixtral --model.n_experts=4' split=--parallelism.expert_parallel_degree=2
  heading "Mixtures of experts against the CPU's curves"
  curve experts-float32 1 float32 "$sparse"
  curve experts-all-gather 2 bfloat16 "${modes[compiled]} $sparse $split"
  curve experts-all-to-all 2 float8 "${modes[graphs]} $float8 $sparse $split --parallelism.expert_capacity_factor=1"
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
  curve fsdp-accumulated-options 2 float8 "${modes[delayed]} --float8.include_output" \
    --training.mixed_precision_reduce=bfloat16 --training.global_batch_size=12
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
  local check i pids=() checks=(operations row_kernels with_sanitizer one_rank families fine_tuning)
  checks+=(optimizers experts two_ranks two_rank_jobs pipelines)
  for check in "${checks[@]}"; do
    "check_$check" >"$work/$check.txt" 2>&1 &
    pids+=($!)
  done
  for i in "${!checks[@]}"; do
    wait "${pids[i]}"
    cat "$work/${checks[i]}.txt"
  done
}
