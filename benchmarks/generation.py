"""Time distilgpt2's generation in tensorlite and in PyTorch, with the likeliest token each time.

    python benchmarks/generation.py

It downloads distilbert/distilgpt2 from Hugging Face. The PyTorch side is a bare loop over the model of `transformers`
with its cache, which is quicker than that library's `generate`.
"""

import runpy
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

COUNT, ROUNDS = 50, 3


@torch.inference_mode()
def in_pytorch(model, tokens):
    tokens, unread, past = list(tokens), tokens, None
    for _ in range(COUNT):
        output = model(torch.tensor([unread]), past_key_values=past, use_cache=True, logits_to_keep=1)
        unread, past = [int(output.logits[0, -1].argmax())], output.past_key_values
        tokens += unread
    return tokens


def timed(generate):
    """Return the tokens, and the milliseconds for each in the first round and in the quickest."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        tokens = generate()
        times.append((time.perf_counter() - start) / COUNT * 1e3)
    return tokens, times[0], min(times)


example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))
model, tokenizer = example["pretrained"]()
reference = AutoModelForCausalLM.from_pretrained(example["MODEL"]).eval()
prompt = tokenizer.encode("The best way to learn calculus is").ids
ours, first, quickest = timed(lambda: model.generate(prompt, COUNT, top_k=1))
theirs, _, to_beat = timed(lambda: in_pytorch(reference, prompt))
print(f"{to_beat / quickest:.2f}x | ms a token: tensorlite {quickest:.1f}, at first {first:.1f}; PyTorch {to_beat:.1f}")
if ours != theirs:
    raise SystemExit("the tokens differ")
