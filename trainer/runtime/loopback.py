"""Keeping a job that runs on one machine off the network.

The ranks trust whoever connects to them, and exchange pickles. By default torch's rendezvous store
listens on every interface, whatever MASTER_ADDR is, and gloo and NCCL on the machine's own address.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from newkind.core.errors import TransientError

ADDRESS = "127.0.0.1"
INTERFACE = "lo"  # Linux's name; DeepSpeed runs nowhere else


@contextmanager
def loopback_only() -> Iterator[None]:
    """A process group that is started inside this block listens on loopback and nowhere else."""
    os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE
    os.environ["NCCL_SOCKET_IFNAME"] = INTERFACE
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun has opened the store
        yield
        return
    os.environ["MASTER_ADDR"] = ADDRESS
    store = _open_store(int(os.environ["MASTER_PORT"])) if os.environ["RANK"] == "0" else None
    yield
    del store  # the process group now keeps its server open


def _open_store(port: int) -> dist.TCPStore:
    """torch's own rendezvous finds this server, since both are `multi_tenant`, and opens none."""
    try:
        listener = socket.create_server((ADDRESS, port))
    except OSError as error:
        raise TransientError(
            f"The ranks cannot meet on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another, with `deepspeed --master_port` or MASTER_PORT for node.sh."
        ) from error
    return dist.TCPStore(
        ADDRESS,
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )
