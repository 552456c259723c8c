"""Logs for TensorBoard. View them with `tensorboard --logdir runs`."""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_bfloat16
from tensorlite.core.errors import missing_extra
from tensorlite.core.modes import no_grad, prevent_recording
from tensorlite.distributed.process import launched_rank
from tensorlite.distributed.shared_files import is_left_to_rank_0
from tensorlite.handle.tensor import ArrayLike
from tensorlite.ops.conversion import array

__all__ = ["SummaryWriter"]
__dir__ = __all__.copy


class SummaryWriter:
    """A run's event file in `log_dir`, by default a new folder under `runs`. It may head a `with` block.

    Each event is in the file when its method returns, so `max_queue` and `flush_secs` change nothing. A run that
    resumes at `purge_step` hides what an earlier one logged from that step on. In a job, the other ranks leave out
    the tags that rank 0 logs to the same folder.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        try:
            from tensorboardX import event_file_writer, summary
            from tensorboardX.proto import event_pb2
        except ImportError as error:
            raise missing_extra("SummaryWriter needs tensorboardX", "viz", "tensorboardX pillow") from error
        _note_io()
        self._summary, self._events, self._open = summary, event_pb2, event_file_writer.EventsWriter
        self.log_dir = os.fspath(log_dir or Path("runs", time.strftime("%Y-%m-%d_%H-%M-%S") + comment))
        self._folder = Path(self.log_dir).absolute()
        self._suffix = filename_suffix
        self._files: dict[str, Any] = {}
        self._log = str(self._folder) if log_dir else comment  # The ranks' clocks may differ.
        self._purge_step = purge_step
        if launched_rank() == 0:
            self._file("")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.log_dir!r})"

    def add_scalar(self, tag: str, scalar_value: ArrayLike, global_step: Any = None, walltime: Any = None) -> None:
        """Log one number."""
        self._write("", global_step, walltime, summary=self._scalar(tag, scalar_value))

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, ArrayLike], global_step: Any = None, walltime: Any = None
    ) -> None:
        """Log several numbers for one chart. TensorBoard needs a run for each, which is a folder in `log_dir`."""
        for tag, value in tag_scalar_dict.items():
            run = re.sub(r"[^\w.-]", "_", f"{main_tag}_{tag}")
            self._write(run, global_step, walltime, summary=self._scalar(main_tag, value))

    def add_histogram(
        self,
        tag: str,
        values: ArrayLike,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: Any = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a distribution. `bins` is what `np.histogram` takes, and by default 64 even ones."""
        data = _on_host(values).astype(np.float64)
        if not data.size or not np.isfinite(data).all():
            raise ValueError(f"the histogram {tag!r} needs at least one value, and no NaN or inf")
        bins = 64 if isinstance(bins, str) and bins == "tensorflow" else bins
        self._write("", global_step, walltime, summary=self._summary.histogram(tag, data, bins, max_bins))

    def add_image(
        self, tag: str, img_tensor: ArrayLike, global_step: Any = None, walltime: Any = None, dataformats: str = "CHW"
    ) -> None:
        """Log an image of uint8, or of floats from 0 to 1. `dataformats` names its axes, as "HWC" or "HW" do."""
        pixels = _on_host(img_tensor)
        if pixels.ndim != len(dataformats) or dict(zip(dataformats, pixels.shape, strict=True)).get("C", 1) > 4:
            raise ValueError(f"the image {tag!r} of shape {pixels.shape} does not fit dataformats={dataformats!r}")
        if pixels.dtype != np.uint8:
            pixels = np.rint(np.nan_to_num(pixels).clip(0, 1) * 255.0).astype(np.uint8)
        self._write("", global_step, walltime, summary=self._summary.image(tag, pixels, dataformats=dataformats))

    def add_images(
        self, tag: str, img_tensor: ArrayLike, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        """Log a batch of images as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None) -> None:
        """Log text, which TensorBoard shows as Markdown."""
        self._write("", global_step, walltime, summary=self._summary.text(tag, text_string))

    def add_graph(self, model: Any, input_to_model: Any = ()) -> None:
        """Log a Graph, or that of a function or Module for an example input, or for a tuple of them."""
        from tensorboardX.proto.graph_pb2 import GraphDef

        from tensorlite.graph.tensorboard import fill_graph_def
        from tensorlite.transforms.static.graph import Graph, capture

        if not isinstance(model, Graph):
            model = capture(model, *(input_to_model if isinstance(input_to_model, tuple | list) else [input_to_model]))
        fill_graph_def(graph := GraphDef(), model._named())
        self._write("", None, None, graph_def=graph.SerializeToString())

    def flush(self) -> None:
        """Do nothing, since no event is held back."""

    def close(self) -> None:
        """Close the files. A later event opens a new one."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _scalar(self, tag: str, value: ArrayLike) -> Any:
        data = _on_host(value)
        if data.size != 1:
            raise ValueError(f"the scalar {tag!r} must be one number, not an array of shape {data.shape}")
        return self._summary.scalar(tag, float(data.item()))

    def _file(self, run: str) -> Any:
        if run not in self._files:
            (folder := self._folder / run).mkdir(parents=True, exist_ok=True)
            # Writers that start in the same second would otherwise overwrite one another's file.
            suffix = f".{time.time_ns()}.{secrets.token_hex(4)}{self._suffix}"
            self._files[run] = self._open(str(folder / "events"), suffix)
            if not run and self._purge_step is not None:
                start = self._events.SessionLog(status=self._events.SessionLog.START)
                self._append(run, self._purge_step, None, session_log=start)
                self._purge_step = None
        return self._files[run]

    def _write(self, run: str, step: Any, walltime: Any, **content: Any) -> None:
        _note_io()
        tags = [value.tag for value in content["summary"].value] if "summary" in content else list(content)
        if not is_left_to_rank_0(self._log, run, *tags):
            self._append(run, step, walltime, **content)

    def _append(self, run: str, step: Any, walltime: Any, **content: Any) -> None:
        when = time.time() if walltime is None else walltime
        file = self._file(run)
        file.write_event(self._events.Event(wall_time=when, step=0 if step is None else int(step), **content))
        file.flush()


def _on_host(values: ArrayLike) -> np.ndarray:
    with no_grad():
        data = array(values).numpy()
    if data.dtype.kind == "c":
        raise TypeError("TensorBoard shows real numbers; log the real part or the magnitude")
    return data.astype(np.float32) if is_bfloat16(data.dtype) else data


def _note_io() -> None:
    prevent_recording("it writes a summary; return the values, and log them outside the function")
