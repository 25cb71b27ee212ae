"""What runs the forward pass, the backward pass and the update: DeepSpeed, or torch alone."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from newkind.core.cpus import cpu_count
from newkind.core.errors import TransientError, UserError
from newkind.trainer.model.network import Outputs, Student
from newkind.trainer.runtime.device import choose_device
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.loopback import loopback_only
from newkind.trainer.runtime.signals import Stopped

GPU_RANK_THREADS = 8  # for the clustering at the start, which runs on the host

_SET_ELSEWHERE = {
    "optimizer": "use the keys under `train`",
    "scheduler": "use the keys under `train`",
    "train_batch_size": "use train.batch_size",
    "train_micro_batch_size_per_gpu": "use train.batch_size",
    "gradient_accumulation_steps": "the losses need the whole batch at once; use train.batch_size",
    "fp16": "use train.precision, which keeps the weights in fp32",
    "bf16": "use train.precision, which keeps the weights in fp32",
}


class Engine:
    """One process, on any system."""

    zero_stage = 0

    def __init__(
        self, student: Student, optimizer: torch.optim.SGD, *, bf16: bool, clip: float
    ) -> None:
        """`clip` bounds the gradient's norm; 0 leaves it alone."""
        self.student = student
        self.optimizer = optimizer
        self._bf16 = bf16
        self._clip = clip

    def forward(self, tokens: Tensor) -> Outputs:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self._bf16):
            return self.student(tokens)

    def backward(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()

    def step(self) -> None:
        if self._clip:
            torch.nn.utils.clip_grad_norm_(self.student.parameters(), self._clip)
        self.optimizer.step()

    def set_rate_share(self, share: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = share * group["peak_lr"]

    def momenta(self) -> dict[str, Tensor]:
        state = self.optimizer.state
        return {name: state[each]["momentum_buffer"] for name, each in self._optimised().items()}

    def load_momenta(self, momenta: dict[str, Tensor]) -> None:
        """Those not given are zero, since fused SGD fails if only some are missing.

        A head that the loss ignores has no gradient in eager torch, but zeros once it is compiled
        or under DeepSpeed, and a run may resume as the other.
        """
        for name, parameter in self._optimised().items():
            buffer = torch.zeros_like(parameter)
            self.optimizer.state[parameter]["momentum_buffer"] = buffer
            if name in momenta:
                buffer.copy_(momenta[name])

    def _optimised(self) -> dict[str, Tensor]:
        """By name. ZeRO 1 and 2 put this rank's flat slice in place of each group's parameters."""
        names = {parameter: name for name, parameter in self.student.named_parameters()}
        return {
            names.get(parameter, f"slice{index}"): parameter
            for index, group in enumerate(self.optimizer.param_groups)
            for parameter in group["params"]
        }


class DeepSpeedEngine(Engine):
    def __init__(
        self,
        student: Student,
        optimizer: torch.optim.SGD,
        *,
        bf16: bool,
        clip: float,
        batch_size: int,
        overrides: dict[str, Any],
    ) -> None:
        super().__init__(student, optimizer, bf16=bf16, clip=clip)
        config = {
            "train_batch_size": batch_size,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": clip,  # left out, it would be 1
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},  # it waits for the device at every step
            "torch_autocast": {"enabled": bf16, "dtype": "bfloat16"},
        } | overrides
        # Its default buckets are sized for billions of parameters, and are allocated in full.
        buckets = {"reduce_bucket_size": 20_000_000, "allgather_bucket_size": 20_000_000}
        config["zero_optimization"] = (
            {"stage": 0} | buckets | overrides.get("zero_optimization", {})
        )
        self._engine, *_ = _deepspeed().initialize(
            model=student, optimizer=optimizer, config=config
        )
        self.zero_stage = self._engine.zero_optimization_stage()

    def forward(self, tokens: Tensor) -> Outputs:
        return Outputs(*self._engine(tokens))

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss)

    def step(self) -> None:
        self._engine.step()


def require_usable_overrides(overrides: dict[str, Any]) -> None:
    for key, fix in _SET_ELSEWHERE.items():
        if key in overrides and overrides[key] != {"enabled": False}:
            raise UserError(f"deepspeed.{key} cannot be set: {fix}.")
    zero = overrides.get("zero_optimization", {})
    if not isinstance(zero, dict) or zero.get("stage", 0) not in (0, 1, 2):
        raise UserError(
            "deepspeed.zero_optimization.stage must be 0, 1 or 2. "
            "Stage 3 divides the weights, and so few train here that it would gain nothing."
        )


def is_launched() -> bool:
    """Whether a launcher started this process as one of its ranks."""
    return "RANK" in os.environ and "LOCAL_RANK" in os.environ


def init_distributed(*, timeout_seconds: int) -> World:
    """Meet the launcher's other processes. With no launcher, DeepSpeed is not even imported."""
    device = choose_device(int(os.environ["LOCAL_RANK"]) if is_launched() else 0)
    if "OMP_NUM_THREADS" not in os.environ:
        # torch counts the machine's cores, though other ranks and the loaders need them too.
        threads = max(1, min(torch.get_num_threads(), cpu_count()) // local_ranks())
        torch.set_num_threads(min(threads, GPU_RANK_THREADS) if device.type == "cuda" else threads)
    if not is_launched():
        return World(device=device)

    deepspeed = _deepspeed()
    backend = "nccl" if device.type == "cuda" else "gloo"
    timeout = timedelta(seconds=timeout_seconds)
    is_one_machine = int(os.environ["WORLD_SIZE"]) == local_ranks()
    with loopback_only() if is_one_machine else nullcontext():
        deepspeed.init_distributed(backend, timeout=timeout, verbose=False)
    # DeepSpeed would exchange gradients in a copy of the group that waits 30 minutes, whatever
    # timeout it was given.
    deepspeed.utils.groups._WORLD_GROUP = dist.group.WORLD
    if dist.get_rank() != 0:  # only the main rank prints progress
        logging.getLogger("newkind").setLevel(logging.ERROR)
    return World(dist.get_rank(), dist.get_world_size(), device)


@contextmanager
def leaving_together() -> Iterator[None]:
    """Destroy the process group if all ranks end here. After an error, that could wait for ever."""
    try:
        yield
    except Stopped:
        _destroy_group()
        raise
    _destroy_group()


def _destroy_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def naming_lost_contact(timeout_seconds: int) -> Iterator[None]:
    """Say what a failed collective means. The rank that caused it has printed its own error."""
    try:
        yield
    except RuntimeError as error:
        # gloo raises a plain RuntimeError that names its own source file.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise TransientError(
            f"Lost contact with another rank: it ended, or did not answer within {timeout_seconds} "
            "s (train.timeout_seconds). Check the other nodes' logs and the network, then run the "
            f"same command again to go on from the last checkpoint.\n{str(error).splitlines()[0]}"
        ) from error


def local_ranks() -> int:
    return int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)


def _deepspeed() -> Any:
    import deepspeed

    # On a CPU it would spend 90 s compiling a shared-memory shortcut, and need ninja ever after.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.utils.logger.setLevel(logging.ERROR)
    return deepspeed
