# shellcheck shell=bash disable=SC2154
# The timings. Sourced by gpu_report.sh, which sets the variables.

declare -A models=([1B]='--model.flavor=1B' [8B]='--model.flavor=8B')
for blocks in 4 8 12; do models[8B-$blocks-blocks]="--model.flavor=8B --model.n_layers=$blocks"; done
models[30B-A3B-block]='--model.name=qwen3_moe --model.flavor=30B-A3B --model.n_layers=1 --model.vocab_size=1024'
declare -A rates=()
loss_chunks=--training.loss_chunk_tokens=4096 # twice the default; the peer holds all the logits

table_of_rates() {
  ((!tiny)) || echo "The models are replaced by a tiny one, so these figures mean nothing."
  printf '%-12s %-16s %10s %9s\n' model mode tokens/s 'peak GiB'
}

# measure NAME SECONDS RANKS MODEL FLAGS: adds a row to the table. A NAME that starts with pytorch runs the peer.
measure() {
  local name=$4-$1 flags
  read -ra flags <<<"${models[$4]} ${timed[*]} ${*:5}"
  if [[ $1 == pytorch* ]]; then
    step "$name" "$2" "$python" "$bundle/benchmarks/pytorch_peer.py" --job.device="$device" \
      --job.dump_folder="$work/$name" "${flags[@]}" || return
  else
    titan_step "$name" "$2" "$3" train "$loss_chunks" --checkpoint.enable_checkpoint=false "${flags[@]}" || return
  fi
  # The first lines include the warm-up, and the last has only one step.
  rates[$name]=$(column "$name" tokens_per_second | tail -n 2 | awk -v ranks="$3" 'NR == 1 { print $1 / ranks }')
  column "$name" peak_memory_bytes | tail -n 1 | awk -v model="$4" -v mode="$1" -v rate="${rates[$name]}" \
    '{ printf "%-12s %-16s %10.0f %9.2f\n", model, mode, rate, $1 / 2 ^ 30 }'
}

# ratio MODEL MODE BASE_MODE TARGET
ratio() {
  [[ ${rates[$1-$2]-} && ${rates[$1-$3]-} ]] || return 0
  awk "BEGIN { printf \"%-12s %s / %s = %.2f (target on an H100: $4)\n\", \"$1\", \"$2\", \"$3\", \
    ${rates[$1-$2]} / ${rates[$1-$3]} }"
}

has_pytorch() {
  "$python" -c 'import importlib.util as u; exit(u.find_spec("torch") is None)' 2>/dev/null && return
  echo "skipped: PyTorch, which $python does not have"
  return 1
}

# The real model, which fits one GPU with weights, gradients and moments in bfloat16.
run_whole() {
  local mode lean='--training.dtype=bfloat16 --training.steps=3 --metrics.log_freq=1'
  local accumulated="$lean --training.global_batch_size=16" recompute=--activation_checkpoint.mode
  heading "The whole 8B in bfloat16, at a global batch of 16"
  echo "Ours recomputes the least that fits. pytorch and full recompute every block; pytorch rounds to nearest."
  table_of_rates
  for mode in compiled float8; do
    measure "$mode" 130 1 8B "${modes[$mode]} $accumulated $recompute=auto"
    grep -o 'Recomputation: .*' "$work/8B-$mode.log" | sed 's/^/             /'
  done
  if has_pytorch; then
    for mode in pytorch pytorch-float8; do measure "$mode" 160 1 8B "${modes[$mode]} $accumulated $recompute=full"; done
  fi
  measure full 130 1 8B "${modes[compiled]} $accumulated $recompute=full"
  ratio 8B compiled pytorch 1.2
  ratio 8B float8 pytorch-float8 1.2
  echo "At a global batch of 1, where the optimizer's time shows:"
  measure muon 70 1 8B "${modes[compiled]} $lean $recompute=full --optimizer.name=Muon"
  measure offload 90 1 8B "${modes[compiled]} $lean $recompute=full --training.enable_cpu_offload"
}

# What matters most comes first, in case time runs out.
run_speed() {
  local model mode flags order=(compiled float8 pytorch pytorch-float8 delayed eager pytorch-eager)
  heading "Speed: ${timed[*]}"
  echo "No activation checkpointing. pytorch is FSDP2 with torch.compile on each block and on the loss."
  echo "Memory is what the program allocates, and what PyTorch's allocator reserves."
  has_pytorch || order=(compiled float8 delayed eager)
  table_of_rates
  for mode in "${order[@]}"; do
    for model in 8B-8-blocks 1B; do measure "$mode" 130 1 "$model" "${modes[$mode]}"; done
  done
  for model in 8B-8-blocks 1B; do
    ratio "$model" compiled pytorch 1.2
    ratio "$model" float8 pytorch-float8 1.2
    ratio "$model" float8 compiled 1.25
  done
  grep -hs 'tiled path' "$work"/{1B,8B}*.log | cut -d ' ' -f 4- | sort -u
  grep -hs '^PyTorch [0-9]' "$work"/*-pytorch.log | sort -u
}

# Prints "MHz, watts, percent in use" for the first GPU each second, until it is killed.
watch_clocks() {
  [[ $device == cpu ]] || exec nvidia-smi --id="$CUDA_VISIBLE_DEVICES" --loop=1 --format=csv,noheader,nounits \
    --query-gpu=clocks.sm,power.draw,utilization.gpu
}

# Two models that differ by 8 blocks give a block's time as the whole 8B would see it, at the power that it draws.
time_a_block() {
  local mode=$1 batch=16 model watcher
  for model in 8B-{4,12}-blocks; do
    watch_clocks >"$work/clocks" 2>/dev/null &
    watcher=$!
    measure "$mode" 130 1 "$model" "${modes[$mode]} --training.global_batch_size=$batch"
    kill "$watcher" 2>/dev/null
    awk -F ', ' '$3 > 90 { mhz += $1; watts += $2; ++n }
      END { if (n) printf "             %.0f MHz and %.0f W while busy\n", mhz / n, watts / n }' "$work/clocks"
    grep -o 'Recomputation: .*' "$work/$model-$mode.log" | sed 's/^/             /'
  done
  [[ ${rates[8B-4-blocks-$mode]-} && ${rates[8B-12-blocks-$mode]-} ]] || return 0
  # The optimizer's share of a block is about 0.2 ms.
  awk "BEGIN { printf \"$mode: %.2f ms per block and sequence (target on an H100: 14.4)\n\", \
    1000 * $seq_len * (1 / ${rates[8B-12-blocks-$mode]} - 1 / ${rates[8B-4-blocks-$mode]}) / 8 - 0.2 }"
}

run_blocks() {
  local model mode flags
  heading "A block of the 8B in float8, at a global batch of 16"
  table_of_rates
  for mode in delayed float8; do time_a_block "$mode"; done
  for mode in compiled float8; do
    for model in 8B-8-blocks 1B; do
      heading "Kernels: $model, $mode"
      read -ra flags <<<"${models[$model]} ${modes[$mode]} $loss_chunks"
      titan_step "$model-$mode-kernels" 40 1 doctor --kernels "${flags[@]}" "${timed[@]}" &&
        output_of "$model-$mode-kernels"
    done
  done
}

# With a small vocabulary, so that the block is nearly all of the work.
run_experts() {
  local mode flags model=30B-A3B-block
  heading "A block of Qwen3-30B-A3B with all its experts, at a global batch of 16"
  table_of_rates
  for mode in compiled float8; do measure "$mode" 130 1 "$model" "${modes[$mode]} --training.global_batch_size=16"; done
  grep -hso 'without tensor cores: .*' "$work/$model"*.log | sort -u
  for mode in compiled float8; do
    heading "Kernels: $model, $mode (target: grouped matmuls at 70% of the rate of the others)"
    read -ra flags <<<"${models[$model]} ${modes[$mode]}"
    titan_step "$model-$mode-kernels" 60 1 doctor --kernels "${flags[@]}" "${timed[@]}" &&
      output_of "$model-$mode-kernels"
  done
}

# A rank on each GPU, over the host's own links.
run_mesh() {
  # shellcheck disable=SC2034 # titan_step reads it
  local sharing=() ranks=$((${#gpus[@]} / 2 * 2)) model=8B name
  local tensors=--parallelism.tensor_parallel_degree=2 stages=--parallelism.pipeline_parallel_degree=2
  local -A layouts=([fsdp]='' [fsdp-bf16-reduce]=--training.mixed_precision_reduce=bfloat16 [tensor]=$tensors
    [async-tensor]="$tensors --parallelism.enable_async_tensor_parallel"
    [pipeline]="$stages --training.batch_size=8 --parallelism.pipeline_parallel_microbatch_size=1")
  heading "$ranks GPUs: links and collectives"
  if [[ $device == cuda ]]; then
    CUDA_VISIBLE_DEVICES=$(IFS=, && echo "${gpus[*]}")
    timeout 10 nvidia-smi topo -m 2>&1 | sed 's/\x1b\[[0-9;]*m//g; /^Legend/,$d'
  fi
  titan_step mesh-doctor 100 "$ranks" doctor
  output_of mesh-doctor | sed -n '/^Collectives/,$p'
  heading "$ranks GPUs: jobs against the CPU's curves"
  for name in fsdp async-tensor pipeline; do
    curve "mesh-$name" "$ranks" bfloat16 "${modes[compiled]} ${layouts[$name]}"
  done
  curve mesh-experts "$ranks" bfloat16 "${modes[compiled]} --model.name=mixtral --model.n_experts=$((2 * ranks))" \
    "--parallelism.expert_parallel_degree=$ranks --parallelism.expert_dispatch=all_to_all"

  heading "$ranks GPUs: delayed float8, 16 sequences a step for each GPU; tokens/s are per GPU"
  ((ranks >= 8)) || model=8B-8-blocks
  table_of_rates
  for name in fsdp tensor pipeline async-tensor fsdp-bf16-reduce; do
    measure "$name" 150 "$ranks" "$model" "${modes[delayed]} ${layouts[$name]} --activation_checkpoint.mode=auto" \
      "--training.global_batch_size=$((16 * ranks)) --training.steps=3 --metrics.log_freq=1"
  done
}
