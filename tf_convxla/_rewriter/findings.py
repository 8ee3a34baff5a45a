"""What became of each convolution, in words."""

from __future__ import annotations

import dataclasses
import itertools

import tensorflow as tf

from tf_convxla._rewriter.graph import Node, Value
from tf_convxla._rewriter.program import HEADS, Step
from tf_convxla._rewriter.rules.regions import MOST_GPU_INPUTS, MOST_NODES, Region, Regions, is_full

_WORDS = {
    "mul": "scale",
    "sub": "subtract",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "row_mean": "mean",
    "slice": "split",
}
_CASTS = {"f32": "to float", "f16": "to float16", "bf16": "to bfloat16", "i8": "to int8"}


@dataclasses.dataclass(frozen=True)
class Finding:
    """What became of one convolution."""

    name: str
    op: str
    rewritten: bool
    fused: tuple[str, ...] = ()
    reason: str = ""  # Why it, or what follows it, was left alone.


def _has_inverse_root(value: Value, depth: int = 4) -> bool:
    node = value.node
    if node.op == "Rsqrt" or node.name.rstrip("_").endswith("/factor"):
        return True
    passes = node.op in ("Mul", "Reshape", "Cast", "Identity") and depth > 0
    return passes and any(_has_inverse_root(other, depth - 1) for other in node.inputs)


def _word(step: Step, steps: list[Step]) -> str:
    arguments = [steps[argument] for argument in step.arguments]
    arguments = [steps[a.arguments[0]] if a.name == "spread" else a for a in arguments]
    values = [argument.numbers[0] for argument in arguments if argument.name == "input"]
    if step.name == "cast":
        return _CASTS[step.type]
    if step.name == "mul" and any(map(_has_inverse_root, values)):
        return "batch norm"
    if step.name == "add" and any(v.node.name.rstrip("_").endswith("/offset") for v in values):
        return ""
    if step.name == "add" and any(v.shape and sum(n != 1 for n in v.shape) <= 1 for v in values):
        return "bias"
    return _WORDS.get(step.name, step.name.replace("_pool", " pool"))


def fused_steps(region: Region) -> list[str]:
    steps = region.program.steps
    needed = (steps[at] for at in region.program.needed(region.values[Value(region.root)]))
    silent = ("input", "constant", "spread", *HEADS)
    words = [word for step in needed if step.name not in silent and (word := _word(step, steps))]
    # A batch norm has a shift, which Grappler may have moved behind the sum that follows.
    for at in reversed([at for at, word in enumerate(words) if word == "batch norm"]):
        shift = at + 1 + len(list(itertools.takewhile("add".__eq__, words[at + 1 :])))
        if words[shift : shift + 1] == ["bias"]:
            del words[shift]
    return words


def why_it_ends(regions: Regions, node: Node) -> str:
    """Why what uses the result of the node's region is not in it."""
    region = regions.of.get(node)
    last = node if region is None else region.root
    users = sorted({user.op for user in last.users} - {"_Retval"})
    formulas = [regions.formulas.get(user) for user in last.users]
    if not any(formula and formula.is_elementwise for formula in formulas):
        follows = len(last.users) == len(users) == 1 and not formulas[0] and "Conv" not in users[0]
        return f"{users[0]} does not fuse" if follows else ""
    following = {regions.of.get(user) for user in last.users}
    after = following.pop()
    if region is None:
        return "only a plain convolution with no pinned algorithm takes in more"
    if following or after is None:
        return f"its result is shared or fetched ({', '.join(users)})"
    if last.is_awaited:
        return "another node waits for its result"
    if after.root.device != last.device:
        return f"{users[0]} is on another device"
    if after.head:
        return f"{users[0]} is fused with {after.head.name}"
    if is_full(after, last):
        if last.device_type == "GPU":
            return f"on a GPU, a region's nodes have at most {MOST_GPU_INPUTS} inputs"
        return f"a region has at most {MOST_NODES} nodes"
    if last.get("T") == tf.int8.as_datatype_enum:
        return "XLA rounds what follows an int8 convolution in its own way"
    return f"{users[0]} broadcasts its result"
