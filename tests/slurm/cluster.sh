#!/usr/bin/env bash
# A SLURM cluster of two nodes on this machine, for tests. Needs root.
#
# Each node has its own network, host name, mounts and processes, so nothing listens on the machine's network and
# stopping leaves nothing behind. One link between the nodes carries SLURM, and MPI may use it or another, data0.
# Both nodes have Docker's bridge, with the same address.
set -euo pipefail

usage() {
  cat >&2 <<EOF
Usage: $0 start FOLDER                   starts the cluster, with its state and logs in FOLDER
       $0 on FOLDER NODE COMMAND...      runs a command, such as sbatch, on node1 or node2
       $0 stop FOLDER                    ends all its processes
EOF
  exit 2
}

die() {
  echo "error: $*" >&2
  exit 1
}

(($# >= 2)) || usage
action=$1
folder=$(realpath -m -- "$2")
shift 2

# The process that holds a node's namespaces. Its command line guards against a reused id.
keeper_of() {
  local pid
  pid=$(cat "$folder/$1/pid" 2>/dev/null) && grep -sqzxF "$folder/$1" "/proc/$pid/cmdline" && echo "$pid"
}

on() {
  local pid
  pid=$(keeper_of "$1") || die "$1 is not running"
  SLURM_CONF=$folder/slurm.conf OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp \
    nsenter --target "$pid" --net --uts --mount --pid="/proc/$pid/ns/pid_for_children" env -C "$PWD" "${@:2}"
}

wait_for() {
  local tries
  for ((tries = 0; tries < 600; ++tries)); do
    if "$@"; then return; fi
    sleep 0.1
  done
  die "gave up waiting for: $*. The logs are in $folder"
}

write_configuration() {
  printf '%s\n' "127.0.0.1 localhost" "192.0.2.1 node1" "192.0.2.2 node2" >"$folder/hosts"
  (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
  cat >"$folder/slurm.conf" <<EOF
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n/slurmd.log
SlurmdSpoolDir=/run/slurmd
TmpFS=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=1000
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
EOF
}

# The first process of a node reaps orphans, and takes all the others with it when it ends.
start_node() {
  mkdir -p "$folder/$1"
  rm -f "$folder/$1/ready"
  # shellcheck disable=SC2016
  setsid unshare --net --uts --mount --pid --mount-proc --kill-child bash -ec '
    hostname "${0##*/}"
    mount --bind "$0/../hosts" /etc/hosts
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    ip link set lo up
    touch "$0/ready"
    sleep infinity & wait' "$folder/$1" </dev/null >"$folder/$1/node.log" 2>&1 &
  echo $! >"$folder/$1/pid"
  wait_for test -e "$folder/$1/ready"
}

# link NAME NETWORK
link() {
  local number
  nsenter --target "$(keeper_of node1)" --net ip link add "$1" type veth peer name "$1" netns "$(keeper_of node2)"
  for number in 1 2; do
    on "node$number" ip address add "$2.$number/24" dev "$1"
    on "node$number" ip link set "$1" up
  done
}

nodes_are_idle() { [[ $(on node1 sinfo --noheader --partition=normal --states=idle --format=%D) == 2 ]]; }

start() {
  local node
  for node in unshare nsenter ip munged slurmctld slurmd sbatch; do
    command -v "$node" >/dev/null || die "$node is missing. On Debian: apt-get install iproute2 munge slurmctld" \
      "slurmd slurm-client slurm-wlm-basic-plugins libpmix-dev"
  done
  if keeper_of node1 >/dev/null; then die "a cluster is already running in $folder"; fi
  trap stop EXIT
  mkdir -p "$folder/state"
  write_configuration
  for node in node1 node2; do start_node "$node"; done
  link control0 192.0.2
  link data0 198.51.100
  for node in node1 node2; do
    on "$node" ip link add docker0 type veth peer name container0
    on "$node" ip address add 172.17.0.1/16 dev docker0
    on "$node" ip link set docker0 up
    on "$node" ip link set container0 up
    on "$node" munged --force --key-file="$folder/munge.key" --socket=/run/munge.socket --pid-file=/run/munge.pid \
      --seed-file=/run/munge.seed --log-file="$folder/$node/munged.log" 2>>"$folder/$node/node.log"
  done
  on node1 slurmctld -c
  for node in node1 node2; do on "$node" slurmd; done
  wait_for nodes_are_idle
  trap - EXIT
}

stop() {
  local node pid
  for node in node2 node1; do
    if pid=$(keeper_of "$node"); then kill -KILL "$pid"; fi
  done
}

case $action in
  start | stop) "$action" ;;
  on) if (($# >= 2)); then on "$@"; else usage; fi ;;
  *) usage ;;
esac
