"""GPT-2 in tensorlite: load published weights, continue a prompt, and fine-tune on a text.

    pip install huggingface_hub tokenizers
    python examples/gpt2.py [PROMPT] [--tune FILE] [--steps N] [--save FILE] [--weights FILE]

The first run downloads distilbert/distilgpt2 (350 MB) from Hugging Face.
"""

import argparse
import json
from pathlib import Path

from tqdm import tqdm

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F

MODEL = "distilbert/distilgpt2"


class Affine(nn.Module):
    """A linear layer with its weight as (inputs, outputs), which is how GPT-2 was published."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(tl.empty((inputs, outputs), tl.float32), std=0.02))
        self.bias = nn.Parameter(tl.zeros(outputs, tl.float32))

    def forward(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.c_attn = Affine(width, 3 * width)
        self.c_proj = Affine(width, width)

    def forward(self, x, cache, positions):
        """Attend to earlier positions, which a `cache` of keys and values holds if they are not all in `x`."""
        parts = self.c_attn(x).reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        if cache is None:
            attended = F.scaled_dot_product_attention(*parts, is_causal=True)
        else:
            cache[:, :, :, positions] = parts[1:]
            attended = F.scaled_dot_product_attention(parts[0], *cache, tl.arange(cache.shape[3]) <= positions[:, None])
        return self.c_proj(attended.swapaxes(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            {"c_fc": Affine(width, 4 * width), "gelu": nn.GELU("tanh"), "c_proj": Affine(4 * width, width)}
        )
        self.dropout = nn.Dropout(0.1)

    def forward(self, x, cache, positions):
        x = x + self.dropout(self.attn(self.ln_1(x), cache, positions))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """The attributes and the arguments have the names of the published weights and configuration."""

    def __init__(self, vocab_size, n_positions, n_embd, n_layer, n_head):
        super().__init__()
        self.wte = nn.Embedding(vocab_size, n_embd)
        self.wpe = nn.Embedding(n_positions, n_embd)
        self.h = nn.ModuleList([Block(n_embd, n_head) for _ in range(n_layer)])
        self.ln_f = nn.LayerNorm(n_embd)

    def features(self, tokens, positions, caches=None):
        x = self.wte(tokens) + self.wpe(positions)
        for block, cache in zip(self.h, caches or [None] * len(self.h), strict=True):
            x = block(x, cache, positions)
        return self.ln_f(x)

    def forward(self, tokens):
        return F.linear(self.features(tokens, tl.arange(tokens.shape[1])), self.wte.weight)

    def next_logits(self, tokens, positions, caches):
        return self.wte.weight @ self.features(tokens[None], positions, caches)[0, -1]

    # The caches keep their size and the position is a Tensor, so one compiled step serves every token.
    compiled_logits = tl.jit(next_logits, strict=True)

    @tl.no_grad()
    def generate(self, tokens, count, temperature=0.8, top_k=40):
        """Return `tokens`, followed by `count` more. Each is drawn from the `top_k` likeliest."""
        if len(tokens) + count > (limit := len(self.wpe.weight)):
            raise ValueError(f"{len(tokens)} tokens and {count} more exceed the model's {limit} positions")
        self.eval()
        tokens, heads, width = list(tokens), self.h[0].attn.heads, self.wte.weight.shape[1]
        room = -(-(len(tokens) + count) // 64) * 64
        caches = [tl.zeros((2, 1, heads, room, width // heads), tl.float32) for _ in self.h]
        run, start = self.next_logits, 0
        for _ in range(count):
            logits = run(tl.tensor(tokens[start:]), tl.arange(start, len(tokens)), caches)
            run, start = self.compiled_logits, len(tokens)
            likeliest = tl.argpartition(logits, -top_k)[-top_k:]
            # With Gumbel noise, the largest logit is a draw from their softmax.
            tokens.append(int(likeliest[tl.argmax(logits[likeliest] + temperature * tl.random.gumbel(size=top_k))]))
        return tokens


def pretrained(name=MODEL):
    """Return a model of the GPT-2 family from Hugging Face, and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    model = GPT2(*(config[size] for size in ("vocab_size", "n_positions", "n_embd", "n_layer", "n_head")))
    published = tl.load(hf_hub_download(name, "model.safetensors"))
    weights = {key.removeprefix("transformer."): tensor for key, tensor in published.items()}
    # The file also holds each layer's causal mask, as "attn.bias".
    model.load_state_dict({key: tensor for key, tensor in weights.items() if not key.endswith(".attn.bias")})
    return model.eval(), Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def fine_tune(model, tokens, steps, batch=2, context=64, lr=5e-5):
    """Learn from random stretches of `tokens`, and return the loss of each step."""
    tokens, context = tl.tensor(tokens), min(context, len(tokens) - 1)
    optimizer = tl.optim.AdamW(model.train().parameters(), lr)
    scheduler = tl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)

    @tl.jit(strict=True)
    def step(windows):
        optimizer.zero_grad()
        logits = model(windows[:, :-1])
        loss = F.cross_entropy(logits.reshape(-1, logits.shape[-1]), windows[:, 1:].ravel())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    losses = []
    for _ in (progress := tqdm(range(steps), unit="step")):
        starts = tl.random.randint(len(tokens) - context, size=(batch, 1))
        losses.append(step(tokens[starts + tl.arange(context + 1)]).item())
        scheduler.step()
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def run(options, parser):
    text = options.tune and options.tune.read_text("utf-8")

    tl.manual_seed(0)
    model, tokenizer = pretrained()
    if options.weights:
        model.load_state_dict(tl.load(options.weights))
    if options.tune:
        if len(tokens := tokenizer.encode(text).ids) < 2:
            parser.error(f"{options.tune} is too short to learn from")
        losses = fine_tune(model, tokens, options.steps)
        print(f"loss {losses[0]:.2f} at first, and {losses[-1]:.2f} at last")
    if options.save:
        tl.save(model.state_dict(), options.save)
    prompt = tokenizer.encode(options.prompt or "<|endoftext|>").ids
    print(tokenizer.decode(model.generate(prompt, options.length)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to learn calculus is")
    parser.add_argument("--length", type=int, default=40, help="the number of tokens to add")
    parser.add_argument("--tune", type=Path, help="a UTF-8 text to fine-tune on first")
    parser.add_argument("--steps", type=int, default=30, help="the number of fine-tuning steps")
    parser.add_argument("--save", type=Path, help="where to write the weights")
    parser.add_argument("--weights", type=Path, help="weights that an earlier run saved")
    parser.add_argument("--device", default="cpu", help="where to run, such as cuda")
    options = parser.parse_args()
    with tl.device(options.device):
        run(options, parser)


if __name__ == "__main__":
    main()
