"""Convolutions, and their transposes, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Callable

from tensorlite.core.sizes import same, typical
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.neural.arguments import Images, Ints, factors, per_axis, per_channel
from tensorlite.primitives.neural.convolution import convolve_images, convolve_transposed
from tensorlite.primitives.neural.windows import Window


def window_for(size: tuple[int, ...], stride: Ints, padding: Ints | str, dilation: Ints) -> Window:
    """Return the window of a convolution's settings. Of an odd "same" padding, the larger part comes after."""
    ndim = len(size)
    strides, dilations = per_axis(stride, ndim, "stride"), per_axis(dilation, ndim, "dilation")
    if not isinstance(padding, str):
        totals = [2 * each for each in per_axis(padding, ndim, "padding", 0)]
    elif padding == "valid":
        totals = [0] * ndim
    elif padding == "same" and set(strides) == {1}:
        totals = [gap * (length - 1) for gap, length in zip(dilations, size, strict=True)]
    else:
        raise ValueError(f"padding is integers, 'valid', or 'same' with a stride of 1, not {padding!r} with {stride}")
    pairs = tuple([(total // 2, total - total // 2) for total in totals])
    return Window(per_axis(size, ndim, "kernel_size"), strides, pairs, dilations)


def _check(name: str, images: Tensor, weight: Tensor, groups: int, transposed: bool) -> None:
    if weight.ndim != images.ndim:
        raise ValueError(f"{name} needs a weight with {images.ndim} axes, not one of shape {weight.shape}")
    if groups < 1 or (groups > 1 and weight.shape[0] % groups):
        raise ValueError(f"{name} cannot split a weight of shape {weight.shape} into {groups} groups")
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    if not same(images.shape[1], channels):
        raise ValueError(
            f"{name} with a weight of shape {weight.shape} and groups={groups} takes {channels} channels, "
            f"not {images.shape[1]}; for channels on the last axis, pass channels_last=True"
        )


def _biased(name: str, images: Tensor, bias: ArrayLike) -> Tensor:
    return images if bias is None else images + per_channel(bias, images, f"{name}'s bias")


def _convolution(ndim: int) -> Callable[..., Tensor]:
    name = f"conv{ndim}d"

    def conv(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        channels_last: bool = False,
    ) -> Tensor:
        """Slide unflipped filters of shape `(out_channels, in_channels / groups, *kernel_size)` over the input."""
        input, weight = factors(input, weight, bias)
        images = Images(input, ndim, channels_last, name)
        _check(name, images.batch, weight, groups, transposed=False)
        window = window_for(weight.shape[2:], stride, padding, dilation)
        result = convolve_images(value_of(images.batch), value_of(weight), window=window, groups=groups)
        return images.restore(_biased(name, wrap(result), bias))

    conv.__name__ = conv.__qualname__ = name
    return conv


def _transposed_convolution(ndim: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{ndim}d"

    def conv_transpose(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        *,
        channels_last: bool = False,
    ) -> Tensor:
        """Apply a convolution's adjoint, with filters of shape `(in_channels, out_channels / groups, *kernel_size)`."""
        input, weight = factors(input, weight, bias)
        images = Images(input, ndim, channels_last, name)
        _check(name, images.batch, weight, groups, transposed=True)
        window = window_for(weight.shape[2:], stride, per_axis(padding, ndim, "padding", 0), dilation)
        extras = per_axis(output_padding, ndim, "output_padding", 0)
        extents, pairs = [], []
        for count, extra, size, step, (before, after), gap in zip(images.batch.shape[2:], extras, *window, strict=True):
            if extra >= max(step, gap):
                raise ValueError(f"output_padding {output_padding} must be less than the stride or the dilation")
            extents.append((count - 1) * step + gap * (size - 1) + 1 - before - after + extra)
            pairs.append((before, after - extra))
        if min(typical((*extents, *images.batch.shape[2:]))) < 1:
            raise ValueError(f"{name} with padding {padding} leaves nothing of an input of shape {input.shape}")
        window = window._replace(padding=tuple(pairs))
        result = convolve_transposed(
            value_of(images.batch), value_of(weight), window=window, groups=groups, extents=tuple(extents)
        )
        return images.restore(_biased(name, wrap(result), bias))

    conv_transpose.__name__ = conv_transpose.__qualname__ = name
    return conv_transpose


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
