"""The one training loop for every network: within a budget, with progress, and resumable after a kill."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from ctlabel.errors import Refusal
from ctlabel.networks import distributed
from ctlabel.networks.free_cores import on_free_cores
from ctlabel.networks.runtime import device, on_device
from ctlabel.networks.weights import Weights

CHECKPOINT_SECONDS = 20
WARM_UP_SHARE = 0.04
MAX_PREPARING_THREADS = 8
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever of `seconds` and `steps` comes first. `report` is given the share that is done."""

    seconds: float = math.inf
    steps: float = math.inf
    seed: int = 0
    checkpoints: Path | None = None
    report: Callable[[float], None] = lambda done: None
    steps_taken: dict[str, int] = field(default_factory=dict)  # by network; training fills it in

    def part(self, start: float, end: float) -> "Budget":
        """The stretch between two shares of the budget, for a model with several networks."""
        share, report = end - start, self.report
        return replace(
            self,
            seconds=self.seconds * share,
            steps=self.steps * share,
            report=lambda done: report(start + done * share),
        )


@dataclass(frozen=True)
class Schedule:
    """An optimizer, and its learning rate for each share of the budget that is done.

    From the share `frozen_from` on, batch norm keeps its statistics and dropout is off: where a batch is a patch or
    two, it cannot stand for a scan.
    """

    optimizer: Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]
    rate: Callable[[float], float]
    frozen_from: float = 1

    def freezing_batch_norm_at(self, share: float) -> "Schedule":
        return replace(self, frozen_from=share)


def adam(rate: float, *, weight_decay: float = 0.01, betas: tuple[float, float] = (0.9, 0.99)) -> Schedule:
    """With a warm-up and a cosine decay."""
    return Schedule(
        lambda parameters: torch.optim.AdamW(parameters, rate, betas, weight_decay=weight_decay, fused=True),
        lambda done: rate * min(done / WARM_UP_SHARE + 0.05, (1 + math.cos(math.pi * done)) / 2 + 0.01),
    )


def sgd(rate: Callable[[float], float], *, momentum: float = 0.9) -> Schedule:
    return Schedule(lambda parameters: torch.optim.SGD(parameters, rate(0), momentum, weight_decay=1e-4), rate)


def train_network(
    name: str, network: torch.nn.Module, batch_loss: distributed.BatchLoss, budget: Budget, schedule: Schedule
) -> int:
    """Train with a loss that draws its own batch from the random generator that it is given."""
    return train_on_batches(name, network, lambda rng: rng, batch_loss, budget, schedule)


def train_on_batches(
    name: str,
    network: torch.nn.Module,
    make_batch: Callable[[np.random.Generator], Batch],
    batch_loss: Callable[[Batch], torch.Tensor],
    budget: Budget,
    schedule: Schedule,
) -> int:
    """Train until the budget is spent, and return the steps. Under `torchrun`, each process has its own batches."""
    on_device(network)
    optimizer, rank = schedule.optimizer(network.parameters()), distributed.rank()
    checkpoint = budget.checkpoints / f"{name}.safetensors" if budget.checkpoints else None
    step, spent = _resume(checkpoint, network, optimizer) if checkpoint and checkpoint.exists() else (0, 0.0)
    shared_loss, saved_at = distributed.shared_loss(network, batch_loss), time.monotonic()
    checkpoint = None if rank else checkpoint
    generators = (np.random.default_rng([budget.seed, number, rank]) for number in count(step))
    with closing(_prepared_ahead(make_batch, generators)) as batches, on_free_cores() as adjust_threads:
        while (done := distributed.from_first(max(step / budget.steps, spent / budget.seconds))) < 1:
            started = time.monotonic()
            budget.report(done)
            adjust_threads()
            network.train(done < schedule.frozen_from)
            for group in optimizer.param_groups:
                group["lr"] = schedule.rate(done)
            loss = shared_loss(next(batches))
            optimizer.zero_grad()
            loss.backward()
            # The gradient, unlike the loss, is the same in every process.
            if not torch.isfinite(torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)):
                raise Refusal(f"Training of {name} diverged at step {step}; the served model is unchanged.")
            optimizer.step()
            step, spent = step + 1, spent + time.monotonic() - started
            if checkpoint and time.monotonic() - saved_at > min(CHECKPOINT_SECONDS, budget.seconds / 5):
                _save(checkpoint, network, optimizer, step, spent)
                saved_at = time.monotonic()
    distributed.share_statistics(network)
    if checkpoint:
        _save(checkpoint, network, optimizer, step, spent)
    network.eval()
    budget.steps_taken[name] = step
    return step


def _prepared_ahead(
    make_batch: Callable[[np.random.Generator], Batch], generators: Iterator[np.random.Generator]
) -> Generator[Batch, None, None]:
    """Yield batches in order, while threads prepare the next ones. A GPU needs several threads to keep it fed."""
    threads = min(os.cpu_count() or 1, MAX_PREPARING_THREADS) if device().type == "cuda" else 1
    with ThreadPoolExecutor(threads) as pool:
        coming = deque(pool.submit(make_batch, next(generators)) for _ in range(threads))
        while True:
            coming.append(pool.submit(make_batch, next(generators)))
            yield coming.popleft().result()


def _save(path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int, spent: float) -> None:
    tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in state.items()}
    Weights({name: t.cpu().contiguous() for name, t in tensors.items()}, {"step": step, "spent": spent}).save(path)


def _resume(path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer) -> tuple[int, float]:
    saved = Weights.load(path)
    saved.fill("network", network)
    for index, parameter in enumerate(network.parameters()):
        prefix = f"optimizer.{index}."
        for name, tensor in saved.tensors.items():
            if name.startswith(prefix):
                # The fused optimizer needs its moments in the parameter's own memory layout.
                restored = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(parameter.device)
                optimizer.state[parameter][name.removeprefix(prefix)] = restored
    return saved.settings["step"], saved.settings["spent"]
