"""Time a LoRA step on SmolLM2 beside `transformers` with PEFT, and compare memory and losses.

python tools/benchmark_lora.py [--steps N] [--threads N] [--peer-type float32|bfloat16]

Rank 8 on q and v, 4 × 128 tokens of our manual, AdamW. Both sides start from one adapter that PEFT
makes, and each has a process of its own. They take turns, step by step, so that both meet the same
load. The first step is not timed. The memory is the process's peak, loading included.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[1] / "docs/internals/architecture.md"
BATCH, LENGTH, RATE = 4, 128, 2e-4
LEAST_SPEEDUP, MOST_MEMORY, TOLERANCE = 1.3, 0.5, 1e-3

step = None
"""In each side's process: from a batch of tokens to its loss."""


def start_peft(adapter, options):
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    base = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=options.peer_type)
    config = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config).train()
    model.save_pretrained(adapter)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0)

    global step

    def step(tokens):
        x, y = (torch.tensor(each).contiguous() for each in (tokens[:, :-1], tokens[:, 1:]))
        loss = model(x, labels=y, shift_labels=y, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return transformers.AutoTokenizer.from_pretrained(NAME).encode(TEXT.read_text("utf-8"))


def start_nntrain(adapter, options):
    import nntrain

    settings = "backend=native", "frozen_type=bfloat16", f"threads={options.threads}"
    optimizer = f"learning_rate={RATE}", "epsilon=1e-8"
    overrides = [*(f"Model.{x}" for x in settings), *(f"Optimizer.{x}" for x in optimizer)]
    model = nntrain.import_model(
        adapter, loss="cross", batch_size=BATCH, input_shape=LENGTH, overrides=overrides
    )
    session = nntrain.Session(model, train_mode=True)

    global step

    def step(tokens):
        return session.step(tokens[:, :-1], tokens[:, 1:])


def measure(tokens):
    """The loss, the seconds, and the most megabytes so far."""
    start = time.perf_counter()
    loss = step(tokens)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return loss, time.perf_counter() - start, peak / (1 << (20 if sys.platform == "darwin" else 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer-type", choices=["float32", "bfloat16"], default="float32")
    options, fresh = parser.parse_args(), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as adapter,
        ProcessPoolExecutor(1, fresh) as theirs,
        ProcessPoolExecutor(1, fresh) as ours,
    ):
        tokens = theirs.submit(start_peft, adapter, options).result()
        ours.submit(start_nntrain, adapter, options).result()
        batches = np.resize(tokens, (1 + options.steps, BATCH, LENGTH + 1))
        results = [[side.submit(measure, x).result() for side in (ours, theirs)] for x in batches]
    losses, times, peaks = np.transpose(results)
    seconds = [statistics.median(each[1:]) for each in times]
    for name, own, peak, each in zip(("nntrain", "PEFT"), seconds, peaks[:, -1], losses):
        print(f"{name:8} {own:5.2f} s a step  {peak:5.0f} MB  losses", *(f"{x:.4f}" for x in each))
    speedup, memory = seconds[1] / seconds[0], peaks[0, -1] / peaks[1, -1]
    difference = np.abs(losses[0] - losses[1]).max()
    print(f"{speedup:.2f} times as fast, in {memory:.2f} of the memory; losses ±{difference:.0e}")
    return not (speedup >= LEAST_SPEEDUP and memory <= MOST_MEMORY and difference <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
