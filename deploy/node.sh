#!/usr/bin/env bash
# One node of a training job, under a scheduler that starts a process on each node:
#
#   MASTER_ADDR=first-node NODES=2 NODE_RANK=0 GPUS_PER_NODE=8 node.sh --config FILE [--set ...]
#
# On SIGTERM the ranks save, and this script exits with 143 once they have. `deepspeed` itself
# would exit at once, and the scheduler would then kill the ranks before their checkpoint.
#
# The nodes trust whoever connects to them: with more than one, use a trusted network.
set -euo pipefail
: "${MASTER_ADDR:?set it to the address of node 0}" "${NODES:?set it to the number of nodes}"
: "${NODE_RANK:?set it to the number of this node, from 0}" "${GPUS_PER_NODE:?set it}"

# Without ssh the launcher reads only the number of lines and their slots.
hostfile=$(mktemp)
trap 'rm -f "$hostfile"' EXIT
for ((node = 0; node < NODES; node++)); do
    echo "node-$node slots=$GPUS_PER_NODE"
done >"$hostfile"

# The launcher would number the GPUs from 0, whichever the scheduler gave us. The ranks undo that.
if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    export NEWKIND_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES
fi

set -m # The launcher and its ranks get a process group of their own.
deepspeed --hostfile "$hostfile" --no_ssh --node_rank "$NODE_RANK" \
    --master_addr "$MASTER_ADDR" --master_port "${MASTER_PORT:-29500}" \
    --module newkind.trainer.run "$@" </dev/null &
launcher=$!
set +m

# The ranks take the launcher's end as the request to stop.
trap 'kill "$launcher" 2>/dev/null || true' TERM INT
status=0
wait "$launcher" || status=$?
while kill -0 -- "-$launcher" 2>/dev/null; do
    sleep 0.2 || true
done
case $status in
0 | 1 | 143) exit "$status" ;;
2)
    touch "${NEWKIND_MISTAKE_FILE:-/dev/null}" || true
    exit 2
    ;;
241) exit 143 ;; # SIGTERM outside the training loop, where there is nothing to save
250) echo "error: A rank aborted. Lost contact with another rank, if NCCL says so above." >&2 ;;
*) echo "error: A rank was killed or crashed (the launcher's status was $status)." >&2 ;;
esac
exit 1
