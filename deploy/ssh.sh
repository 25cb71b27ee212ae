#!/usr/bin/env bash
# A training job on the nodes of a hostfile, started over ssh with pdsh:
#
#   deploy/ssh.sh deploy/hostfile --config FILE [--set ...]
#
# Bare `deepspeed` passes on NCCL_* and PYTHON* only, so the nodes would lose our settings.
# Secrets stay behind, since the launcher prints the command: keep them in each node's own files.
set -euo pipefail
hostfile=${1:?give the hostfile, then --config FILE}
shift

DS_ENV_FILE=$(mktemp)
export DS_ENV_FILE
trap 'rm -f "$DS_ENV_FILE"' EXIT
for name in $(compgen -e); do
    case $name in
    *TOKEN* | *SECRET* | *KEY* | *PASSWORD*) ;;
    NEWKIND_* | HF_* | AWS_* | XDG_CACHE_HOME | OMP_NUM_THREADS | GLOO_* | TORCH_* | TRITON_*)
        echo "$name=${!name}" ;;
    esac
done >"$DS_ENV_FILE"
cat ~/.deepspeed_env .deepspeed_env >>"$DS_ENV_FILE" 2>/dev/null || true

deepspeed --hostfile "$hostfile" --module newkind.trainer.run "$@"
