"""Labelled letters between two ranks. Posting does not wait for the reader, who may take them in any order."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.distributed.transport import Buffer, Traffic, mpi, wait

_ENVELOPE, _CONTENTS = 0, 1
_LEFT, _STUCK = "left", "stuck"
_MOST_UNREAD_BYTES = 256 << 20
_LEAST_BYTES = 64 << 10  # What a small letter counts for, since each poll looks at every open request.
_SUSPICION_S = 1.0


class Letter(NamedTuple):
    note: Any
    contents: Buffer | None


class Mailbox:
    def __init__(self, comm: Any, traffic: Traffic) -> None:
        self._comm = comm
        self._traffic = traffic
        self._arrived: dict[tuple[int, Hashable], deque[Letter]] = {}
        self._posted: Counter[int] = Counter()
        self._opened: Counter[int] = Counter()
        self.rounds = 0
        """How many collectives this rank has begun, which is the same in all at the same point of the script."""
        self._stuck: dict[int, tuple[int | None, int]] = {}
        """For a rank that has waited long: how many of our letters it had opened, if it wants more, and its rounds."""
        self._opening = threading.Lock()
        self._unread: deque[tuple[Any, int]] = deque()
        self._unread_bytes = 0

    def post(self, peer: int, label: Hashable, note: Any = None, contents: Buffer | None = None) -> None:
        self._posted[peer] += label != _STUCK
        form = contents and (contents.array.shape, contents.array.dtype)
        self._traffic.add(self._comm.isend((label, note, form), peer, _ENVELOPE))
        if contents:
            self._traffic.add(request := self._comm.Issend(contents.raw, peer, _CONTENTS), contents)
            self._unread.append((request, max(contents.array.nbytes, _LEAST_BYTES)))
            self._unread_bytes += self._unread[-1][1]
        self._traffic.poll()

    def make_room(self) -> None:
        """Wait while too much is unread, so that a rank that runs ahead does not fill its memory."""
        while self._unread and (not self._unread[0][0] or self._unread_bytes > _MOST_UNREAD_BYTES):
            request, count = self._unread.popleft()
            self._unread_bytes -= count
            while request:
                # Reading meanwhile lets two ranks go on that both send before they receive.
                wait(lambda: self._open(mpi().ANY_SOURCE) or self._traffic.poll() or not request, idle=False)

    def has(self, peer: int, label: Hashable, device: Device | None = None) -> bool:
        while (peer, label) not in self._arrived and self._open(peer, device):
            pass
        return (peer, label) in self._arrived

    def has_left(self, peer: int) -> bool:
        return (peer, _LEFT) in self._arrived

    def peek(self, peer: int, label: Hashable, what: str, device: Device | None = None) -> Letter:
        """Wait for the next letter with this label, or raise if it is clear that none will come."""
        start, told = time.monotonic(), None

        def arrived() -> bool:
            nonlocal told
            if self.has(peer, label, device):
                return True
            opened, rounds = self._stuck.get(peer, (None, 0))
            if self.has_left(peer) or opened == self._posted[peer] or rounds > self.rounds:
                fault = "has left the job" if self.has_left(peer) else "is itself waiting for this rank"
                raise RuntimeError(f"rank {self._comm.rank} waits for {what} from rank {peer}, which {fault}")
            if told != self._opened[peer] and time.monotonic() - start > _SUSPICION_S:
                self.post(peer, _STUCK, (told := self._opened[peer], self.rounds))
            return False

        wait(arrived, idle=True)
        return self._arrived[peer, label][0]

    def take(self, peer: int, label: Hashable, what: str, device: Device | None = None) -> Letter:
        letter = self.peek(peer, label, what, device)
        self._arrived[peer, label].popleft()
        if not self._arrived[peer, label]:
            del self._arrived[peer, label]
        return letter

    def wait_for_all(self, done: Callable[[], bool]) -> None:
        """Wait for a collective. If that takes long, tell the others, and read on, since one may be waiting for us."""
        end = time.monotonic() + _SUSPICION_S
        wait(lambda: done() or time.monotonic() > end, idle=True)
        for peer in range(0 if done() else self._comm.size):
            self.post(peer, _STUCK, (None, self.rounds))
        while not done():
            wait(lambda: done() or self._open(mpi().ANY_SOURCE), idle=True)

    def _open(self, peer: int, device: Device | None = None) -> bool:
        """Receive one letter, if one has come."""
        with self._opening:  # A script may save in another thread.
            return self._receive(peer, device)

    def _receive(self, peer: int, device: Device | None) -> bool:
        status = mpi().Status()
        message = self._comm.improbe(peer, _ENVELOPE, status)
        if message is None:
            return False
        (label, note, form), peer = message.recv(), status.source
        if label == _STUCK:
            self._stuck[peer] = note
            return True
        contents = form and Buffer(device or find_device(), *form)
        if contents:
            wait(self._comm.Irecv(contents.raw, peer, _CONTENTS).Test, idle=False)
        self._opened[peer] += 1
        self._arrived.setdefault((peer, label), deque()).append(Letter(note, contents))
        return True

    def close(self) -> None:
        """Tell every rank that nothing more will come."""
        for peer in range(self._comm.size):
            self.post(peer, _LEFT)

    def is_drained(self) -> bool:
        """Say whether every rank has closed its mailbox. An array that was never taken is an error."""
        while self._open(mpi().ANY_SOURCE):
            for (peer, label), letters in self._arrived.items():
                if letters[0].contents:
                    advice = "each send needs a recv, and what send returns must be part of the loss"
                    kind = label[0] if isinstance(label, tuple) else label
                    raise RuntimeError(f"rank {self._comm.rank} never received a {kind} from rank {peer}; {advice}")
        return all(map(self.has_left, range(self._comm.size)))
