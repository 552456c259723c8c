"""`faults.py CHECKPOINT FAULT` trains with dropout and shuffling, until rank 1 meets with that fault."""

import os
import signal
import sys

import numpy as np

import tensorlite as tl

checkpoint, fault = sys.argv[1:]


def fail():
    if fault.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, fault))
    if fault == "exit":
        sys.exit()
    raise ZeroDivisionError("the fault")


if fault == "early" and os.environ["PMI_RANK"] == "1":
    fail()
rank = tl.distributed.rank()
if fault == "deadlock":
    tl.distributed.recv(1 - rank)
if fault == "crossed":
    tl.distributed.recv(0) if rank else tl.distributed.barrier()
if fault == "unread":
    tl.distributed.send(1, 1 - rank)
    sys.exit()

tl.manual_seed(0)
loader = tl.data.DataLoader(np.linspace(0, 1, 40).reshape(20, 2), 2, shuffle=True, shard=True)
model = tl.nn.Sequential(tl.nn.Linear(2, 8), tl.nn.Dropout(0.3), tl.nn.Linear(8, 1))
optimizer = tl.distributed.DistributedOptimizer(tl.optim.Adam(model.parameters(), lr=0.1))
done = 0
if os.path.exists(checkpoint):
    weights, state, random, done = tl.load(checkpoint)
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
    tl.set_rng_state(random)

for epoch in range(done, 6):
    for number, x in enumerate(loader):
        if fault != "none" and rank == 1 and (epoch, number) == (done + 1, 2):
            fail()
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        optimizer.step()
    tl.save([model.state_dict(), optimizer.state_dict(), tl.get_rng_state(), epoch + 1], checkpoint)
