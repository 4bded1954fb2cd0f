#!/usr/bin/env bash
# Runs N ranks of a program on this host, under Open MPI 4, Open MPI 5 or MPICH, and exits with its status.
# MPIRUN names the launcher. Open MPI's settings are defaults that the environment overrides.
set -euo pipefail

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 RANKS PROGRAM [ARGUMENTS...]" >&2
  exit 2
fi
ranks=$1
shift

default() { export "$1=${!1-$2}"; }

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
# --quiet would also hide why a launch failed, or which rank a signal killed.
drop_status_banners() {
  trap '' INT TERM HUP USR1 USR2
  local line banner='' rule='^-{74}$' status='non-zero (exit code|status)|MPI_ABORT was invoked|calling."abort"'
  local relay='^\[.*(ORTE_ERROR_LOG.*show_help\.c|help message help-mpi-api|orte_base_help_aggregate)'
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
exec {errors}> >(drop_status_banners >&2)
filter=$!

# In its own process group the launcher hears each signal once, from here, and not from the terminal as well.
set -m
"${launcher[@]}" -n "$ranks" "$@" </dev/null 2>&"$errors" {errors}>&- &
job=$!
set +m
exec {errors}>&-

stopped=0
trap 'stopped=1; kill -TERM "$job" 2>/dev/null || :' INT TERM HUP
trap 'kill -USR1 "$job" 2>/dev/null || :' USR1

# A trapped signal interrupts `wait`. Waiting again for a finished job repeats its status.
while kill -0 "$job" 2>/dev/null; do wait "$job" || :; done
status=0
wait "$job" || status=$?
wait "$filter" || :
exit $((status == 0 && stopped ? 1 : status))
