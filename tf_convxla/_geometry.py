"""tf.nn's ways to give strides, dilations, padding and layout, brought to one form."""

from __future__ import annotations

import contextlib
import functools
import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Sizes: TypeAlias = int | Sequence[int] | None
Padding: TypeAlias = str | Sequence[Sequence[int]]

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Geometry(NamedTuple):
    """The attributes that all the ops share, in their order. Sizes are for spatial dimensions."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str
    explicit_paddings: tuple[int, ...] = ()
    channels_first: bool = False
    depthwise: bool = False
    algorithm: str = ""

    @classmethod
    def of(cls, op: Any) -> Geometry:
        values: dict[str, Any] = {}
        for name in cls._fields:
            # An eager tape has only the attributes that were passed.
            with contextlib.suppress(KeyError):
                v = op.get_attr(name)
                values[name] = (
                    v.decode() if isinstance(v, bytes) else tuple(v) if isinstance(v, list) else v
                )
        return cls(**values)

    def changed_attributes(self) -> tuple[Any, ...]:
        """Name, value, name, value and so on, without those that have their defaults."""
        pairs = self._asdict().items() - self._field_defaults.items()
        return tuple(part for pair in sorted(pairs) for part in pair)

    @property
    def rank(self) -> int:
        return len(self.strides)

    @property
    def channel_axis(self) -> int:
        """Counted from the end, as there may be several batch dimensions."""
        return -1 - self.rank if self.channels_first else -1

    def unpinned(self) -> Geometry:
        """For a related problem, which the pinned algorithm may not take."""
        return self._replace(algorithm="")

    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.explicit_paddings[::2], self.explicit_paddings[1::2], strict=True))


def _spatial(values: Sequence[Any], rank: int, channels_first: bool) -> tuple[Any, Any]:
    """Splits one entry for each dimension into those of space, and of batch and channels."""
    if channels_first:
        return tuple(values[2:]), tuple(values[:2])
    return tuple(values[1 : rank + 1]), (values[0], values[-1])


def _sizes(name: str, value: Sizes, rank: int, channels_first: bool) -> tuple[int, ...]:
    if value is None:
        return (1,) * rank
    try:
        given: Any = [value] if isinstance(value, numbers.Integral) else value
        sizes = [operator.index(size) for size in given]
    except TypeError:
        raise TypeError(f"{name} must be an int or a list of ints, got {value!r}") from None
    if len(sizes) in (1, rank):
        return tuple(sizes * (rank // len(sizes)))
    if len(sizes) != rank + 2:
        raise ValueError(f"{name} must have 1, {rank} or {rank + 2} entries, got {sizes}")
    spatial: tuple[int, ...]
    spatial, others = _spatial(sizes, rank, channels_first)
    if others != (1, 1):
        raise ValueError(f"{name} must be 1 in the batch and channel dimensions, got {sizes}")
    return spatial


def _padding(padding: Padding, rank: int, channels_first: bool) -> tuple[str, tuple[int, ...]]:
    if isinstance(padding, str) and padding.upper() in ("SAME", "VALID"):
        return padding.upper(), ()
    try:
        pairs = [(operator.index(low), operator.index(high)) for low, high in padding]  # type: ignore
    except (TypeError, ValueError):
        pairs = []
    if len(pairs) == rank + 2:
        pairs, others = _spatial(pairs, rank, channels_first)
        if others != ((0, 0), (0, 0)):
            raise ValueError(
                f"padding must be 0 in the batch and channel dimensions, got {padding}"
            )
    if len(pairs) != rank:
        raise ValueError(
            f"padding must be 'SAME', 'VALID', or {rank + 2} or {rank} pairs of ints, "
            f"got {padding!r}"
        )
    return "EXPLICIT", tuple(side for pair in pairs for side in pair)


def _parse(
    rank: int,
    strides: Sizes,
    padding: Padding,
    data_format: str | None,
    dilations: Sizes,
    algorithm: str | None,
    depthwise: bool,
) -> Geometry:
    formats = _FORMATS[rank]
    # tf.nn.conv1d also takes the 2-D names.
    if data_format not in (None, *formats, *(_FORMATS[2] if rank == 1 else ())):
        raise ValueError(
            f"data_format must be '{formats[0]}' or '{formats[1]}', got {data_format!r}"
        )
    if not isinstance(algorithm, str | None):
        raise TypeError(f"algorithm must be a name or None, got {algorithm!r}")
    first = data_format is not None and data_format.startswith("NC")
    return Geometry(
        _sizes("strides", strides, rank, first),
        _sizes("dilations", dilations, rank, first),
        *_padding(padding, rank, first),
        first,
        depthwise,
        algorithm or "",
    )


_parse_cached = functools.lru_cache(maxsize=1024, typed=True)(_parse)


def parse(
    rank: int,
    strides: Sizes,
    padding: Padding,
    data_format: str | None,
    dilations: Sizes,
    algorithm: str | None,
    depthwise: bool = False,
) -> Geometry:
    """Checks the form of the arguments. The kernels check their values."""
    # Parsing would be a good part of a tiny eager call.
    strides = tuple(strides) if type(strides) is list else strides
    dilations = tuple(dilations) if type(dilations) is list else dilations
    try:
        pairs = tuple(map(tuple, padding)) if type(padding) is list else padding
        return _parse_cached(rank, strides, pairs, data_format, dilations, algorithm, depthwise)
    except (TypeError, ValueError):
        pass  # Unhashable, or wrong, in which case the error shows what was given.
    return _parse(rank, strides, padding, data_format, dilations, algorithm, depthwise)
