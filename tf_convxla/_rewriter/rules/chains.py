"""Joins regions that can run band by band, so that the tensor between them stays in cache.

Those are a bottleneck's expansion, depthwise convolution and projection, or element-wise steps and
the pointwise convolution after them. Whether bands pay is decided for the real shapes, in
ops/engine/region/bands.cc.
"""

from __future__ import annotations

import math

from tf_convxla._rewriter.graph import Node
from tf_convxla._rewriter.rules.regions import MOST_NODES, Region, Regions

_MOST_HEADS = 3
# A smaller tensor stays in any processor's cache, and its layers keep a line each in a profile.
_LEAST_ELEMENTS = 1 << 16
# A filter on so few channels is small whatever its window.
_FEW_CHANNELS = 4


def _filter_of(regions: Regions, head: Node) -> tuple[int, ...] | None:
    """Its shape, if the head is one that can be part of a chain."""
    step = regions.formulas[head].head
    if step is None or step.name not in ("convolution", "dense") or step.type != "f32":
        return None
    shape = head.inputs[1].shape
    fits = head.device_type == "CPU" and not head.get("channels_first")
    return shape if fits and shape and min(shape) > 0 else None


def _is_light(head: Node, filter: tuple[int, ...]) -> bool:
    """Whether few weights go into each of its sums, or no window."""
    has_window = math.prod(filter[:-2]) > 1
    return not has_window or head.get("depthwise", False) or filter[-2] <= _FEW_CHANNELS


def _feeds(regions: Regions, region: Region) -> Region | None:
    root, user = region.root, region.root.sole_user()
    after = regions.of.get(user) if user else None
    if user is None or after is None or after.heads[-1:] != [user]:
        return None
    if user.inputs[regions.formulas[user].source or 0].node is not root or not root.shape:
        return None
    if min(root.shape) >= 0 and math.prod(root.shape) < _LEAST_ELEMENTS:
        return None
    heads = [user, *region.heads]
    filters = [_filter_of(regions, head) for head in heads]
    if not all(
        filter and _is_light(head, filter) for head, filter in zip(heads, filters, strict=True)
    ):
        return None
    # A chain ends where its tensors get narrow.
    if region.heads and root.shape[-1] < (filters[1] or ())[-2]:
        return None
    fits = len(region.nodes) + len(after.nodes) <= MOST_NODES
    return after if fits and len(region.heads) + len(after.heads) <= _MOST_HEADS else None


def join(regions: Regions) -> None:
    for node in regions.formulas:
        region = regions.of.get(node)
        if region is not None and region.root is node and (after := _feeds(regions, region)):
            regions.join(region, after)
