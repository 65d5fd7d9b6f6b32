"""The `model` and `dataset` of the recipe for transformers' Trainer. Nothing is downloaded."""

import atexit
import sys
import time
from contextlib import ExitStack

import torch
from transformers import GPT2Config, GPT2LMHeadModel
from trials import FOLDER, trial

BATCHES = 200


class Tokens(torch.utils.data.Dataset):
    """Random text. While the file `slow` exists, training takes long enough to be stopped."""

    def __len__(self):
        return 8 * BATCHES

    def __getitem__(self, index):
        if (FOLDER / "slow").exists():
            (FOLDER / f"training-{sys.argv[1]}").touch()
            time.sleep(0.05)
        tokens = torch.randint(16, (4,), generator=torch.Generator().manual_seed(index))
        return {"input_ids": tokens, "labels": tokens}


config = GPT2Config(
    vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
model, dataset = GPT2LMHeadModel(config), Tokens()

steps = []
model.register_forward_hook(lambda *_: steps.append(None))
atexit.register(lambda: (FOLDER / f"steps-{sys.argv[1]}").write_text(str(len(steps))))

whole_process = ExitStack()
whole_process.enter_context(trial(lr=float(sys.argv[1])))
