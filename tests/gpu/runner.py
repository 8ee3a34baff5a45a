"""The engine's C API on PyTorch's buffers."""

import functools

import _engine
import torch

TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "i32": torch.int32,
}


def on_host(tensor):
    return tensor.double().cpu().numpy()


class Runner:
    def __init__(self, device):
        self.device, self.gpu = device, device == "cuda"
        if self.gpu:
            # The default stream cannot be captured in a graph.
            torch.cuda.set_stream(torch.cuda.Stream())
        self.scratch = torch.empty(
            1 << 30 if self.gpu else 1 << 26, dtype=torch.uint8, device=device
        )

    def options(self, algorithm="", tf32=False, deterministic=False, own_scratch=True):
        stream = torch.cuda.current_stream().cuda_stream if self.gpu else None
        scratch = (self.scratch.data_ptr(), len(self.scratch)) if own_scratch else ()
        return _engine.Options(
            algorithm.encode(),
            self.gpu,
            deterministic,
            tf32,
            1,
            _engine.Schedule(),
            stream,
            *scratch,
        )

    def candidates(self, text, **options):
        listed = _engine.call("candidates", text, self.options(**options))
        reasons = {candidate["name"]: candidate["failure"] for candidate in listed}
        return [name for name, why in reasons.items() if not why or "only if pinned" in why]

    def bind(self, text, tensors, scalars=(1, 1, 0.2), **options):
        """A function that runs the problem. `tensors` are in the order of the C API's operands."""
        pointers = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        operands = _engine.Operands(*pointers, *[None] * (6 - len(pointers)), *scalars)
        return functools.partial(_engine.run, text.encode(), operands, self.options(**options))

    def random(self, shape, dtype):
        if dtype == "i8":
            return torch.randint(-128, 128, shape, dtype=torch.int8, device=self.device)
        return torch.randn(shape, dtype=torch.float64, device=self.device).to(TYPES[dtype])

    def upload(self, array, dtype):
        return torch.from_numpy(array.astype("float64")).to(self.device, TYPES[dtype])

    def wait(self):
        if self.gpu:
            torch.cuda.synchronize()
