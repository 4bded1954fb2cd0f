#!/usr/bin/env bash
# Trains on several nodes, saving before the time limit and requeueing until training is complete:
#
#   CONFIG_FILE=train_configs/llama3_70b.toml sbatch --nodes=8 multinode_trainer.slurm [--section.option=VALUE ...]
#
# Submit it from the checkout, or set TITAN_ROOT. Options of sbatch override those below. See docs/clusters.md.
#
#SBATCH --job-name=titan
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning before the time limit, in seconds, must cover two steps and a save.
#SBATCH --signal=B:USR1@300
set -euo pipefail

out_of_time=0 cancelled=0
trap 'out_of_time=1' USR1
trap 'cancelled=1' TERM # by scancel or by preemption; the ranks get their own

# shellcheck source=scripts/setup.sh
source "${TITAN_ROOT:-${SLURM_SUBMIT_DIR:?start this script with sbatch}}/scripts/setup.sh"

default() { export "$1=${!1-$2}"; }
default LOG_RANK 0
default MAX_RESTARTS 3
[[ $MAX_RESTARTS =~ ^(0|[1-9][0-9]*)$ ]] || die "MAX_RESTARTS is '$MAX_RESTARTS'; it must be a whole number"

# NCCL
default NCCL_DEBUG WARN # INFO shows which network it has chosen

# InfiniBand and RoCE. NCCL finds the adapters itself, but needs to lock memory, and falls back to TCP if it fails.
ulimit -l "$(ulimit -H -l)"
# export NCCL_NET=IB                 # fail instead of falling back
# export NCCL_IB_HCA==mlx5_0,mlx5_1  # only these adapters, to keep off the storage network
# export NCCL_IB_TIMEOUT=22          # more patience on a large fabric: 4.096 us x 2^22 for each try
# export NCCL_IB_TC=106              # RoCE: the traffic class that your switches keep lossless

# AWS EFA. NCCL reaches it through libfabric and the aws-ofi-nccl plug-in.
if [[ -d /opt/amazon/efa ]]; then
  for folder in /opt/amazon/{efa,ofi-nccl}/lib{,64,/*-linux-gnu} /opt/aws-ofi-nccl/lib; do
    if [[ -d $folder ]]; then export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; fi
  done
  default FI_PROVIDER efa
  default FI_EFA_USE_DEVICE_RDMA 1 # GPUDirect, which older libfabric leaves off on p4d
fi

# The other nodes share this build.
with_build_lock prepare_product
titan=$build/bin/titan
flags=(--job.config_file="${CONFIG_FILE:-$root/train_configs/llama3_8b.toml}" --checkpoint.enable_checkpoint "$@")
config=$("$titan" config "${flags[@]}")
with_build_lock prepare_for_job "${flags[@]}"

default OMPI_MCA_mpi_yield_when_idle 1
if [[ $(mpirun --version 2>&1) == *HYDRA* ]]; then default SLURM_MPI_TYPE pmi2; else default SLURM_MPI_TYPE pmix; fi

# Runs the ranks once, and sets `status`. Block distribution keeps tensor-parallel neighbours on one node. Each rank
# takes the GPU of its local rank, and binds itself to that GPU's NUMA node.
run_ranks() {
  local not_started step warned=0
  not_started=$(mktemp) # srun can exit with 0 when it has failed to launch the tasks
  # shellcheck disable=SC2016
  srun --kill-on-bad-exit=1 --distribution=block --cpu-bind=none \
    sh -c 'rm -f "$0"; exec "$@"' "$not_started" "$titan" train "${flags[@]}" &
  step=$!
  while kill -0 "$step" 2>/dev/null; do
    if ((out_of_time && !warned++)); then kill -USR1 "$step" 2>/dev/null || :; fi
    wait "$step" || : # a trapped signal interrupts it
  done
  status=0
  wait "$step" || status=$?
  if rm "$not_started" 2>/dev/null && ((status == 0)); then status=1; fi
}

readonly refused=2 stopped=3
for ((restarts = 0; ; ++restarts)); do
  export TITAN_RESTART_COUNT=$restarts
  run_ranks
  if ((status == 0 || status == refused || cancelled)); then break; fi
  # SLURM does not requeue a preempted job that ends within its grace time.
  if ((out_of_time)) || [[ $(scontrol show job "$SLURM_JOB_ID") =~ PreemptTime=[0-9] ]]; then
    # Without checkpoints, the next job would get no further than this one.
    if ! grep -qx 'enable_checkpoint = false' <<<"$config" && grep -qx 'load_only = false' <<<"$config"; then
      say "The allocation is ending. Requeueing job $SLURM_JOB_ID."
      scontrol requeue "$SLURM_JOB_ID"
    fi
    break
  fi
  if ((status == stopped || restarts == MAX_RESTARTS)); then break; fi
  say "The job crashed with status $status. Restart $((restarts + 1)) of $MAX_RESTARTS."
done
exit "$status"
