#!/usr/bin/env bash
# Starts a one-node Slurm, runs tests/slurm/check_sweeps.py through it, and stops it.
# Needs root and Debian's slurm-wlm, munge and iproute2. It changes nothing outside a temporary folder.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PATH:/usr/sbin"

if [ $$ != 1 ]; then
  for program in slurmctld slurmd sbatch munged ip unshare; do
    command -v $program >/dev/null || { echo "$program is missing: apt-get install slurm-wlm munge iproute2" >&2; exit 1; }
  done
  [ "$(id -u)" = 0 ] || { echo "slurmd needs root." >&2; exit 1; }
  export SLURM_HOME
  SLURM_HOME=$(mktemp -d)
  trap 'rm -rf "$SLURM_HOME"' EXIT
  # Its own network, which has only loopback, and its own processes, which all end with this script.
  unshare --net --uts --pid --mount-proc --fork --kill-child bash tests/slurm/run.sh "$@"
  exit
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, getaddrinfo takes IPv4 to be switched off
home=$SLURM_HOME
chmod 755 "$home"
mkdir "$home/state" "$home/spool"

mungekey --create --keyfile "$home/munge.key"
munged --socket "$home/munge.socket" --key-file "$home/munge.key" --pid-file "$home/munge.pid" \
  --log-file "$home/munge.log" --seed-file "$home/munge.seed"

export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=main Nodes=localhost Default=YES
PartitionName=short Nodes=localhost MaxTime=30
CONF
# Slurm hands this out as a GPU, and CUDA finds none behind it.
echo "Name=gpu File=/dev/null" >"$home/gres.conf"
slurmctld
slurmd

for _ in $(seq 60); do
  [ "$(sinfo --noheader --partition main --format %t 2>/dev/null)" = idle ] && ready=yes && break
  sleep 0.5
done
[ -n "${ready:-}" ] || { tail -n 20 "$home"/*.log >&2; echo "Slurm did not start." >&2; exit 1; }
sinfo --version
"${PYTHON:-python3}" -m pytest tests/slurm/check_sweeps.py "$@"
