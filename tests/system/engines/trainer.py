"""A training loop that needs its DataLoader's workers to save, and that resumes from its checkpoint.

trainer.py          train until SIGTERM or SIGINT, take a few more steps, and save
trainer.py resume   load the checkpoint, and take one step
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # examples/torchrun_training.py says why this is imported early.
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

CHECKPOINT = Path("checkpoint.pt")
IS_RANK = "RANK" in os.environ
STEPS_AFTER_SIGNAL = 50
"""This is far more than the workers have prefetched, so the steps fail if the workers are gone."""


class Points(IterableDataset):
    def __iter__(self):
        while True:
            x = torch.rand(1)
            yield x, 3 * x


def prepare_worker(_):
    # Ctrl-C reaches the workers with or without hwlease, and so does the signal that torchrun sends to each
    # rank's process group. Without torchrun, a SIGTERM to a worker could only be hwlease's, and it is fatal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if IS_RANK:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def any_rank(is_true):
    votes = torch.tensor(int(is_true))
    if IS_RANK:
        dist.all_reduce(votes)
    return bool(votes)


def main():
    signals = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    if IS_RANK:
        dist.init_process_group("gloo")
    is_first = not IS_RANK or dist.get_rank() == 0
    model, steps = nn.Linear(1, 1), 0
    if is_resuming := sys.argv[1:] == ["resume"]:
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        steps = state["steps"]
    trained = nn.parallel.DistributedDataParallel(model) if IS_RANK else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = iter(DataLoader(Points(), batch_size=8, num_workers=2, worker_init_fn=prepare_worker))

    def train(count):
        nonlocal steps
        for _ in range(count):
            x, y = next(batches)
            optimizer.zero_grad()
            nn.functional.mse_loss(trained(x), y).backward()
            optimizer.step()
            steps += 1

    def tell(event):
        if is_first:
            print(f"{event} step {steps}, weight {model.weight.item()}", flush=True)

    if is_resuming:
        tell("resumed at")
        train(1)
    else:
        train(2)  # Each worker has now delivered a batch, so it has been prepared.
        tell("training at")
        while not any_rank(bool(signals)):
            train(1)
        train(STEPS_AFTER_SIGNAL)
        assert len(signals) <= 1, f"a second signal would have aborted the save: {signals}"
        if is_first:
            torch.save({"model": model.state_dict(), "steps": steps}, CHECKPOINT)
        tell("saved at")
    if IS_RANK:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
