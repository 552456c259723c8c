"""The native loop that runs a table of steps, and the pool of threads that shares their tasks."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from contextlib import suppress
from functools import cache

from tensorlite.devices.cpu import llvm
from tensorlite.devices.cpu.cores import thread_count

_IDLE_SPINS = 20_000  # About half a millisecond, which bridges the Python between two training steps.
_PAUSE = {"x86_64": "llvm.x86.sse2.pause", "AMD64": "llvm.x86.sse2.pause"}.get(platform.machine(), "llvm.donothing")
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# `run` takes the call's arrays as a Python tuple, and reads their data pointers itself: asking each ndarray from
# Python would cost more than a small step does. Both offsets below are part of CPython's and NumPy's ABI.
#
# The ticket holds the open tasks as a range, with its start in the low half. The caller takes tasks from the start
# and workers from the end, so each tends to meet the same data again, and the caller never waits for a sleeper.
_SOURCE = f"""
%Job = type {{ ptr, ptr, ptr }}
%Step = type {{ ptr, i64, ptr }}
; The bases, how many are arrays, whether to use the pool; the turns, and pairs of a base and its move per turn.
%Table = type {{ ptr, i64, i64, i64, ptr, i64, [0 x %Step] }}
@ticket = internal global i64 0, align 128
@finished = internal global i64 0, align 128
@job = internal global %Job zeroinitializer, align 128
@busy = internal global i64 0, align 128
declare void @{_PAUSE}()
declare i32 @{_YIELD}()

define internal i1 @take(i1 %from_start) nounwind {{
entry:
  br label %look
look:
  %ticket = load atomic i64, ptr @ticket acquire, align 8
  %start = and i64 %ticket, 4294967295
  %end = lshr i64 %ticket, 32
  %open = icmp ult i64 %start, %end
  br i1 %open, label %claim, label %none
claim:
  %change = select i1 %from_start, i64 1, i64 -4294967296
  %rest = add i64 %ticket, %change
  %swap = cmpxchg ptr @ticket, i64 %ticket, i64 %rest acq_rel monotonic
  %won = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %won, label %work, label %look
work:
  %last = sub i64 %end, 1
  %task = select i1 %from_start, i64 %start, i64 %last
  %job = load %Job, ptr @job
  %code = extractvalue %Job %job, 0
  %bases = extractvalue %Job %job, 1
  %arguments = extractvalue %Job %job, 2
  call void %code(ptr %bases, ptr %arguments, i64 %task)
  %ignored = atomicrmw add ptr @finished, i64 1 release
  ret i1 true
none:
  ret i1 false
}}

define internal void @relax(i64 %spins) nounwind {{
  call void @{_PAUSE}()
  %phase = and i64 %spins, 511
  %long = icmp eq i64 %phase, 511
  br i1 %long, label %yield, label %done
yield:
  %ignored = call i32 @{_YIELD}()
  br label %done
done:
  ret void
}}

define void @serve() nounwind {{
entry:
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %look], [%more, %idle]
  %worked = call i1 @take(i1 false)
  br i1 %worked, label %look, label %idle
idle:
  call void @relax(i64 %spins)
  %more = add i64 %spins, 1
  %busy = load atomic i64, ptr @busy monotonic, align 8
  %wanted = icmp ne i64 %busy, 0
  %patient = icmp ult i64 %more, {_IDLE_SPINS}
  %stay = or i1 %wanted, %patient
  br i1 %stay, label %look, label %sleep
sleep:
  ret void
}}

define void @reset() nounwind {{
  store i64 0, ptr @ticket
  store i64 0, ptr @busy
  ret void
}}

define internal void @run_step(ptr %code, ptr %bases, ptr %arguments, i64 %tasks, i1 %pooled) nounwind {{
entry:
  %several = icmp ugt i64 %tasks, 1
  %together = and i1 %several, %pooled
  br i1 %together, label %offer, label %alone
alone:
  %task = phi i64 [0, %entry], [%next, %alone]
  call void %code(ptr %bases, ptr %arguments, i64 %task)
  %next = add i64 %task, 1
  %again = icmp ult i64 %next, %tasks
  br i1 %again, label %alone, label %done
offer:
  %job0 = insertvalue %Job poison, ptr %code, 0
  %job1 = insertvalue %Job %job0, ptr %bases, 1
  %job2 = insertvalue %Job %job1, ptr %arguments, 2
  store %Job %job2, ptr @job
  store atomic i64 0, ptr @finished monotonic, align 8
  %range = shl i64 %tasks, 32
  store atomic i64 %range, ptr @ticket release, align 8
  br label %help
help:
  %worked = call i1 @take(i1 true)
  br i1 %worked, label %help, label %wait
wait:
  %spins = phi i64 [0, %help], [%more, %wait]
  call void @relax(i64 %spins)
  %more = add i64 %spins, 1
  %finished = load atomic i64, ptr @finished acquire, align 8
  %all = icmp eq i64 %finished, %tasks
  br i1 %all, label %done, label %wait
done:
  ret void
}}

define i8 @run(ptr %table, ptr %tuple) nounwind {{
entry:
  %bases = load ptr, ptr %table
  %count_at = getelementptr %Table, ptr %table, i64 0, i32 1
  %count = load i64, ptr %count_at
  %threaded_at = getelementptr %Table, ptr %table, i64 0, i32 2
  %threaded = load i64, ptr %threaded_at
  %items = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  br label %arrays
arrays:
  %slot = phi i64 [0, %entry], [%following, %array]
  %more = icmp ult i64 %slot, %count
  br i1 %more, label %array, label %begin
array:
  %item = getelementptr ptr, ptr %items, i64 %slot
  %object = load ptr, ptr %item
  %field = getelementptr i8, ptr %object, i64 {object.__basicsize__}
  %data = load ptr, ptr %field
  %following = add i64 %slot, 1
  %base = getelementptr ptr, ptr %bases, i64 %following
  store ptr %data, ptr %base
  br label %arrays
begin:
  %status = load ptr, ptr %bases
  store i8 0, ptr %status
  %wants_pool = icmp ne i64 %threaded, 0
  %turns_at = getelementptr %Table, ptr %table, i64 0, i32 3
  %turns = load i64, ptr %turns_at
  br i1 %wants_pool, label %lock, label %turn
lock:
  %swap = cmpxchg ptr @busy, i64 0, i64 1 acquire monotonic
  %won = extractvalue {{ i64, i1 }} %swap, 1
  br label %turn
turn:
  %pooled = phi i1 [false, %begin], [%won, %lock], [%pooled, %moves]
  %left = phi i64 [%turns, %begin], [%turns, %lock], [%fewer, %moves]
  br label %steps
steps:
  %index = phi i64 [0, %turn], [%next, %step]
  %entry_at = getelementptr %Table, ptr %table, i64 0, i32 6, i64 %index
  %record = load %Step, ptr %entry_at
  %code = extractvalue %Step %record, 0
  %failed = load i8, ptr %status
  %sound = icmp eq i8 %failed, 0
  %exists = icmp ne ptr %code, null
  %go = and i1 %sound, %exists
  br i1 %go, label %step, label %again
step:
  %tasks = extractvalue %Step %record, 1
  %arguments = extractvalue %Step %record, 2
  call void @run_step(ptr %code, ptr %bases, ptr %arguments, i64 %tasks, i1 %pooled)
  %next = add i64 %index, 1
  br label %steps
again:
  %fewer = sub i64 %left, 1
  %unfinished = icmp ne i64 %fewer, 0
  %repeats = and i1 %sound, %unfinished
  %moves_at = getelementptr %Table, ptr %table, i64 0, i32 4
  %first_move = load ptr, ptr %moves_at
  br i1 %repeats, label %moves, label %end
moves:
  %pair = phi ptr [%first_move, %again], [%next_pair, %move]
  %moved = load i64, ptr %pair
  %last_move = icmp eq i64 %moved, 0
  br i1 %last_move, label %turn, label %move
move:
  %stride_at = getelementptr i64, ptr %pair, i64 1
  %stride = load i64, ptr %stride_at
  %moved_at = getelementptr ptr, ptr %bases, i64 %moved
  %row = load ptr, ptr %moved_at
  %next_row = getelementptr i8, ptr %row, i64 %stride
  store ptr %next_row, ptr %moved_at
  %next_pair = getelementptr i64, ptr %pair, i64 2
  br label %moves
end:
  br i1 %pooled, label %unlock, label %done
unlock:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret i8 %failed
}}
"""


class Runtime:
    """The native entry point, with workers that spin in native code for a while and then sleep in Python."""

    def __init__(self) -> None:
        library = llvm.load(_SOURCE, ["run", "serve", "reset"])
        # Never unloaded, since a worker may still be spinning in it when Python exits.
        library.detach()
        self.run = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_void_p, ctypes.py_object)(library["run"])
        self._serve = ctypes.CFUNCTYPE(None)(library["serve"])
        self._reset = ctypes.CFUNCTYPE(None)(library["reset"])
        self._alarms: list[threading.Lock] | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def wake(self) -> None:
        if self._alarms is None:
            self._alarms = [threading.Lock() for _ in range(thread_count() - 1)]
            for alarm in self._alarms:
                threading.Thread(target=self._work, args=(alarm,), name="tensorlite worker", daemon=True).start()
        for alarm in self._alarms:
            if alarm.locked():
                with suppress(RuntimeError):  # Another caller was quicker.
                    alarm.release()

    def _work(self, alarm: threading.Lock) -> None:
        while alarm.acquire():
            self._serve()

    def _forget_workers(self) -> None:
        self._alarms = None
        self._reset()


runtime = cache(Runtime)
