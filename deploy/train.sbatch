#!/usr/bin/env bash
# From the checkout, with .venv active:
#
#   sbatch deploy/train.sbatch --config deploy/imagenet100.json
#
# A job that is pre-empted, reaches its time limit or loses a node is queued again and goes on,
# up to MAX_RESTARTS times. One that names a mistake (status 2) is not.
#SBATCH --job-name=newkind
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR NODES=$SLURM_JOB_NUM_NODES GPUS_PER_NODE=$SLURM_GPUS_ON_NODE

run_node() {
    # By default the view cache is on each node's own disk, which other users share.
    if [[ -z ${NEWKIND_CACHE:-} ]]; then
        export NEWKIND_CACHE=/var/tmp/newkind-$UID
        mkdir -m 700 "$NEWKIND_CACHE" 2>/dev/null
        if [[ -L $NEWKIND_CACHE || ! -d $NEWKIND_CACHE || ! -O $NEWKIND_CACHE ]]; then
            echo "error: $NEWKIND_CACHE on $HOSTNAME is not your own folder." \
                "Set NEWKIND_CACHE to another." >&2
            touch "$NEWKIND_MISTAKE_FILE"
            exit 2
        fi
        chmod 700 "$NEWKIND_CACHE"
    fi
    NODE_RANK=$SLURM_NODEID exec bash deploy/node.sh "$@"
}

# srun reports the highest status, which is that of the nodes it killed. Hence a note of a mistake.
export NEWKIND_MISTAKE_FILE=.newkind-mistake-$SLURM_JOB_ID
trap 'rm -f "$NEWKIND_MISTAKE_FILE"' EXIT
srun --cpu-bind=none --kill-on-bad-exit=1 \
    bash -c "$(declare -f run_node); run_node \"\$@\"" node "$@"
status=$?
if [[ -e $NEWKIND_MISTAKE_FILE ]] || ((status == 2)); then
    exit 2
fi

# --signal reaches the nodes but not this script. `scancel` ends it too, so nothing is queued.
if ((status != 0 && ${SLURM_RESTART_COUNT:-0} < ${MAX_RESTARTS:-20})); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
