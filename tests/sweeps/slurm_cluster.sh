#!/usr/bin/env bash
# A real Slurm of two nodes on this machine, until standard input closes:
#   slurm_cluster.sh FOLDER CONTROLLER_PORT NODE_PORT NODE_PORT
# Its commands then need SLURM_CONF=FOLDER/slurm.conf. It has a key, ports and state of its own,
# and needs Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
# The daemons listen on the address of the host's name, which has to be loopback.
if [ "$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 {print $1}')" != 127.0.0.1 ]; then
    exec unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$0" "$@"
fi
folder=$1
export PATH=$PATH:/usr/sbin SLURM_CONF=$folder/slurm.conf
mkdir -p "$folder"/{state,127.0.0.1,localhost}

cat > "$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$2
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
# A requeued job waits for its credential to expire.
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=60
NodeName=127.0.0.1 NodeAddr=127.0.0.1 Port=$3 CPUs=1
NodeName=localhost NodeAddr=127.0.0.1 Port=$4 CPUs=1
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

daemons=()
trap 'kill "${daemons[@]}"; wait' EXIT
(umask 077; head -c 128 /dev/urandom > "$folder/munge.key")
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &
daemons+=($!)
until [ -S "$folder/munge.socket" ]; do kill -0 $!; sleep 0.1; done
slurmctld -D -c &
daemons+=($!)
for node in 127.0.0.1 localhost; do
    slurmd -D -N $node &
    daemons+=($!)
done
cat > /dev/null
