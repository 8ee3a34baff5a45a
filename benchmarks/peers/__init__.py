"""The libraries that are compared, each in a module with the same functions.

`layer(case, x, w, y)` takes NumPy arrays in NHWC and HWIO. It returns a call to time and a function
that brings the call's result to that layout. `model(name, training, batch)` returns the same for
a network. After a first step of training, the result is a sample of the weights' updates. No
timed call copies its input or its result, where the library has a way not to.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Prepared: TypeAlias = tuple[Callable[[], Any], Callable[[Any], Any]]

# The variable in a peer's environment that asks for a model in "int8", under Keras's policy
# "mixed_bfloat16", or in "bfloat16" by the library's own means.
PRECISION = "TF_CONVXLA_BENCHMARK_PRECISION"
# The variable that asks PyTorch to compile a model.
COMPILE = "TF_CONVXLA_BENCHMARK_COMPILE"
# Of each weight's update.
SAMPLED_PER_TENSOR = 16
