"""The portable GPU kernels, for run-time compilers to try."""

import re

from calls import ROOT

OPERATIONS = re.findall(r'X\(k\w+, "(\w+)"', (ROOT / "ops/core/operation.h").read_text())
STEPS = ", ".join(
    f"Apply<{name}_operation, {(0, 2, 3, 5)[i % 4]}, {i + 2}, 0, 1>"
    for i, name in enumerate(OPERATIONS)
)
# One instance of each, with its threads.
KERNELS = {
    **{f"EachElement<{what}Arguments>": 256 for what in ("Copy", "Epilogue", "Convolution")},
    **dict.fromkeys(
        ("Scan", "Delay", "Transpose<short>", "FastEpilogue<2>", "SumParts<3, 4>"), 256
    ),
    **{f"Depthwise<{kind}, {kind and kind + 1}, 4, 4, 3, 3, 2, 1>": 256 for kind in range(3)},
    f"Pointwise<Index, 3, 1, 2, Read<0, 3, 1>, Read<1, 5, 0>, Constant<0>, {STEPS}>": 256,
}
