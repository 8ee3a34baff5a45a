"""PyTorch, channels last, as it is or compiled."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.cases import Case
from benchmarks.peers import COMPILE, PRECISION, Prepared


def convolution(case: Case, x: Any, w: Any, y: Any, bias: Any = None) -> Callable[[], Any]:
    """On tensors in PyTorch's order of dimensions."""
    stride, dilation, groups = [case.layer.stride] * 2, [case.layer.dilation] * 2, case.layer.groups
    if case.kind == "forward":
        return lambda: torch.conv2d(x, w, bias, stride, case.pads, dilation, groups)
    wanted = [case.kind == "backward_input", case.kind == "backward_filter", False]
    backward = torch.ops.aten.convolution_backward
    return lambda: backward(
        y, x, w, None, stride, case.pads, dilation, False, [0, 0], groups, wanted
    )[wanted.index(True)]


def layer(case: Case, x: Any, w: Any, y: Any) -> Prepared:
    tensors = (
        torch.from_numpy(array).permute(order).clone(memory_format=torch.channels_last)
        for array, order in ((x, (0, 3, 1, 2)), (w, (3, 2, 0, 1)), (y, (0, 3, 1, 2)))
    )
    order = (2, 3, 1, 0) if case.kind == "backward_filter" else (0, 2, 3, 1)
    return convolution(case, *tensors), lambda result: result.permute(order).numpy()


def _compiled(net: Any, images: Any, training: bool) -> Callable[[Any], Any]:
    """The compiler cannot follow Keras's code, so it is given the ops that one call has run."""
    from torch._inductor import config
    from torch.fx.experimental.proxy_tensor import make_fx

    config.freezing = not training  # It may then fold the norms and pack the filters.
    with torch.set_grad_enabled(training):
        traced = make_fx(lambda x: net(x), pre_dispatch=True)(images)
    return torch.compile(traced, fullgraph=True)


def model(name: str, training: bool, batch: int) -> Prepared:
    from benchmarks import networks
    from benchmarks.peers.pytorch_network import Network

    torch.set_flush_denormal(True)  # As TensorFlow does.
    source = networks.build(name)
    net = Network(source)
    images = torch.from_numpy(networks.inputs_for(source, batch))
    narrow = os.environ.get(PRECISION) == "bfloat16"
    forward = torch.autocast("cpu", torch.bfloat16, enabled=narrow)(net.__call__)
    if os.environ.get(COMPILE):
        forward = _compiled(net, images, training)
    if not training:
        for weight in net.weights.values():
            if narrow and weight.tensor.ndim > 1:
                weight.tensor = weight.tensor.detach().bfloat16()
        return lambda: torch.no_grad()(forward)(images), lambda result: result.float().numpy()
    targets = torch.from_numpy(networks.targets_for(source, batch))
    weights = [net.weights[id(variable)] for variable in source.trainable_weights]
    optimizer = torch.optim.SGD(
        [w.tensor for w in weights], networks.LEARNING_RATE, networks.MOMENTUM, fused=True
    )

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(forward(images).float(), targets).backward()
        optimizer.step()

    def updates(_: None) -> Any:
        momenta = (w.as_in_keras(optimizer.state[w.tensor]["momentum_buffer"]) for w in weights)
        return -networks.LEARNING_RATE * networks.sample_of(momenta)

    return step, updates
