"""Train a small GPT to predict the next character of a text, and sample from it.

python examples/char_gpt.py [FILE] [--steps N]

Without a file it learns from the language reference that comes with Python.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from tqdm import tqdm

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tensorlite.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

BATCH, HEADS = 16, 4


class Block(nn.Module):
    """Attention to earlier positions and then a perceptron, each added to what it was given."""

    def __init__(self, width):
        super().__init__()
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        query, key, value = self.query_key_value(x).reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.swapaxes(1, 2).reshape(x.shape))
        return x + self.perceptron(x)


class GPT(nn.Module):
    def __init__(self, symbols, context, width, depth):
        super().__init__()
        self.context = context
        self.characters = nn.Embedding(symbols, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, symbols))
        for table in (self.characters, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, codes):
        return self.head(self.blocks(self.characters(codes) + self.positions.weight[: codes.shape[1]]))

    @tl.no_grad()
    def sample(self, codes, count, temperature=0.7):
        """Return `codes`, followed by `count` more."""
        codes = list(codes)
        for _ in range(count):
            logits = self(tl.tensor([codes[-self.context :]]))[0, -1]
            # With Gumbel noise, the largest logit is a draw from their softmax.
            codes.append(int(tl.argmax(logits / temperature + tl.random.gumbel(size=logits.shape))))
        return codes


def train(model, codes, steps):
    """Learn from random stretches of `codes`, and return the loss of each step."""
    optimizer = tl.optim.AdamW(model.parameters(), lr=4e-3)
    warm_up = steps // 20
    phases = [LinearLR(optimizer, 0.05, total_iters=warm_up), CosineAnnealingLR(optimizer, steps - warm_up)]
    scheduler = SequentialLR(optimizer, phases, [warm_up])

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
        starts = tl.random.randint(len(codes) - model.context, size=(BATCH, 1))
        losses.append(step(codes[starts + tl.arange(model.context + 1)]).item())
        scheduler.step()
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def run(options, parser):
    text = options.file.read_text("utf-8") if options.file else "\n".join(topics.values())
    if len(text) <= options.context:
        parser.error(f"the text must be longer than the context of {options.context} characters")

    tl.manual_seed(0)
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = tl.tensor([code_of[character] for character in text])
    model = GPT(len(alphabet), options.context, options.width, options.depth)
    losses = train(model, codes, options.steps)
    print(f"loss {losses[0]:.2f} at first, and {tl.mean(losses[-20:]):.2f} at last\n")
    print("".join(alphabet[code] for code in model.sample(codes[:8].tolist(), options.length)))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a UTF-8 text to learn from")
    for name, default in {"steps": 1000, "context": 64, "width": 96, "depth": 2, "length": 400}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args(arguments)
    with tl.device(options.device):
        run(options, parser)


if __name__ == "__main__":
    main()
