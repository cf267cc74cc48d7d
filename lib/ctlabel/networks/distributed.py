"""Training in several processes under `torchrun`. In one process, each of these does nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from ctlabel.networks.runtime import device

Value = TypeVar("Value")
BatchLoss = Callable[[np.random.Generator], torch.Tensor]


@contextmanager
def process_group() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        yield
        return
    has_gpu = device().type == "cuda"
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # The others wait while the first prepares the studies.
    distributed.init_process_group(
        "nccl" if has_gpu and distributed.is_nccl_available() else "gloo", timeout=timedelta(days=1)
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def from_first(value: Value) -> Value:
    """The first process's value, in all of them."""
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values)
    return values[0]


def from_all(value: Value) -> list[Value]:
    if not distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def shared_loss(
    network: torch.nn.Module, batch_loss: Callable[[Value], torch.Tensor]
) -> Callable[[Value], torch.Tensor]:
    """Its backward pass averages the gradients of all processes."""
    return DistributedDataParallel(_Loss(network, batch_loss)) if distributed.is_initialized() else batch_loss


def share_statistics(network: torch.nn.Module) -> None:
    """Each process has updated batch norm from its own last batch."""
    if distributed.is_initialized():
        for buffer in network.buffers():
            distributed.broadcast(buffer, 0)


class _Loss(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, batch_loss: Callable[[Any], torch.Tensor]) -> None:
        super().__init__()
        self.network, self.batch_loss = network, batch_loss

    def forward(self, batch: Any) -> torch.Tensor:
        return self.batch_loss(batch)
