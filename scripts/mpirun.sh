#!/usr/bin/env bash
# Runs N ranks of a program on this host, under Open MPI 4, Open MPI 5 or MPICH, and exits with its status.
# MPIRUN names the launcher. Open MPI's settings are defaults that the environment overrides.
#
# SIGINT, SIGTERM, SIGHUP and SIGUSR1 all reach the ranks as SIGUSR1, which asks them to stop: mpirun would follow
# any of the others with SIGKILL after a second. A second SIGINT kills them. A program that crashes, with a status
# other than 2 (refused) or 3 (stopped), is started again up to MAX_RESTARTS times.
set -euo pipefail

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 RANKS PROGRAM [ARGUMENTS...]" >&2
  exit 2
fi
ranks=$1
shift

max_restarts=${MAX_RESTARTS:-0}
if [[ ! $max_restarts =~ ^(0|[1-9][0-9]*)$ ]]; then
  echo "error: MAX_RESTARTS is '$max_restarts'; it must be a whole number" >&2
  exit 2
fi
readonly refused=2 stopped=3

default() { export "$1=${!1-$2}"; }

# The ranks write to a pipe, and cannot see that it ends in a terminal.
if [[ -t 2 && ${TERM-} != dumb && -z ${NO_COLOR-} ]]; then default CLICOLOR_FORCE 1; fi

# Ranks may outnumber cores, and each has several threads: nothing is bound, and waiting yields.
open_mpi=(--oversubscribe --bind-to none --host "localhost:$ranks")
default OMPI_ALLOW_RUN_AS_ROOT 1
default OMPI_ALLOW_RUN_AS_ROOT_CONFIRM 1
default OMPI_MCA_mpi_yield_when_idle 1
default OMPI_MCA_pml ob1

launcher=("${MPIRUN:-mpirun}")
case $("${launcher[0]}" --version 2>&1) in
  *"(Open MPI) "[1-4].* | *OpenRTE*)
    default OMPI_MCA_btl self,vader
    default OMPI_MCA_plm isolated # needs no ssh
    default OMPI_MCA_oob_tcp_if_include lo
    launcher+=("${open_mpi[@]}")
    # Very rarely, mpirun's listener thread crashes in the dynamic loader as it binds a symbol lazily. So mpirun
    # alone binds at load time, unless a preloaded library, such as an MPI profiler, may lack symbols there.
    if [[ -z ${LD_PRELOAD-} ]]; then
      launcher=(env LD_BIND_NOW=1 "${launcher[@]}" -x "LD_BIND_NOW=${LD_BIND_NOW-}")
    fi
    ;;
  *"Open MPI"*)
    default OMPI_MCA_btl self,sm
    launcher+=("${open_mpi[@]}")
    ;;
  *HYDRA*)
    launcher+=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
    ;;
esac

# The job also ends if this script is killed outright.
if setpriv --pdeathsig TERM true 2>/dev/null; then launcher=(setpriv --pdeathsig TERM "${launcher[@]}"); fi

# Drops the banners that only repeat the exit status, which would bury the program's own message. Open MPI's
# --quiet would also hide why a launch failed, or which rank a signal killed. It goes on reading when
# its reader has gone, as `tee` does at Ctrl-C, so that the job can still save.
drop_status_banners() {
  set +e
  trap '' INT TERM HUP USR1 USR2 PIPE
  local line banner='' rule='^-{74}$' status='non-zero (exit code|status)|MPI_ABORT was invoked|calling."abort"'
  local relay='^\[.*(ORTE_ERROR_LOG.*show_help\.c|help message help-mpi-api|orte_base_help_aggregate)'
  relay+='|: Forwarding signal [0-9]+ to job$'
  while IFS= read -r line || [[ $line ]]; do
    if [[ $banner && $line =~ $rule ]]; then
      [[ $banner =~ $status ]] || printf '%s%s\n' "$banner" "$line"
      banner=''
    elif [[ $banner || $line =~ $rule ]]; then
      banner+=$line$'\n'
    elif [[ ! $line =~ $relay ]]; then
      printf '%s\n' "$line"
    fi
  done
  printf '%s' "$banner"
}

say() { printf '%s\n' "$*" >&2 || :; }

# Prints the live processes that mpirun has started, which stay in its session even when it has gone.
job_processes() {
  local file stat state session
  for file in /proc/[0-9]*/stat; do
    { read -r stat <"$file"; } 2>/dev/null || continue
    read -r state _ _ session _ <<<"${stat##*) }"
    if [[ $session == "$job" && ${stat%% *} != "$job" && $state != Z ]]; then printf '%s\n' "${stat%% *}"; fi
  done
}

kill_ranks() {
  local pid
  for pid in $(job_processes); do kill -KILL "$pid" 2>/dev/null || :; done
}

stopping=0 interrupts=0
trap 'stopping=1' TERM HUP USR1
trap 'stopping=1 interrupts=$((interrupts + 1))' INT
trap : PIPE

# Repeats the request until the job ends, because mpirun drops a signal that comes before the ranks have started.
stop_job() {
  local tick
  say "Stopping at the end of this step.$( ((interrupts != 1)) || echo " Press Ctrl-C again to stop at once.")"
  for ((tick = 0; interrupts < 2; ++tick)); do
    kill -0 "$job" 2>/dev/null || return 0
    if ((tick % 10 == 0)); then kill -USR1 "$job" 2>/dev/null || :; fi
    sleep 0.1 || :
  done
  kill_ranks
  kill -TERM "$job" 2>/dev/null || : # lets it remove its files
}

# Waits for a child, however many signals come, and sets `waited` to its status.
wait_for() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" 2>/dev/null || :; done
  waited=0
  wait "$1" 2>/dev/null || waited=$?
}

# Runs the job once, and sets `status`.
run_job() {
  local errors filter
  exec {errors}> >(drop_status_banners >&2)
  filter=$!
  # In a session of its own, the job hears signals from this script and not from the terminal.
  setsid "${launcher[@]}" -n "$ranks" "$@" </dev/null 2>&"$errors" {errors}>&- &
  job=$!
  exec {errors}>&-

  while ((!stopping)) && kill -0 "$job" 2>/dev/null; do wait "$job" 2>/dev/null || :; done
  if ((stopping)); then stop_job; fi
  wait_for "$job"
  status=$waited
  if ((status != 0)); then kill_ranks; fi
  wait_for "$filter"

  # These signals kill a rank that has no handler for them yet.
  if ((interrupts > 1)) || { ((status > 128)) && [[ $(kill -l "$status" 2>/dev/null) =~ ^(INT|TERM|USR1)$ ]]; }; then
    status=$stopped
  fi
}

for ((restarts = 0; ; ++restarts)); do
  export TITAN_RESTART_COUNT=$restarts
  run_job "$@"
  if ((status == 0 || status == refused || status == stopped || stopping || restarts == max_restarts)); then
    exit "$status"
  fi
  say "The job crashed with status $status. Restart $((restarts + 1)) of $max_restarts."
done
