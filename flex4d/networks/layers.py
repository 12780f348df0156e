"""What the networks share: weights that apply themselves, attention, and CUDA graphs. Channels come last."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Literal

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from flex4d.runtime.devices import inference_dtype
from flex4d.runtime.hub import damaged, model_folder, reading

Activation = Literal["none", "relu", "gelu"]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"none": lambda x: x, "relu": F.relu_, "gelu": F.gelu}
_MAX_SCORES = 1 << 22  # that an attention on the CPU holds at once
# Without cuDNN's, which is compiled anew for every shape.
_SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_CAPTURE_AT_CALL = 3  # earlier calls with the same shapes are the warm-up
_MIN_CHUNK_QUERIES = 256
_kept: list[dict[tuple[str, torch.device, torch.dtype], Weights]] = []


@contextmanager
def keeping_weights() -> Iterator[None]:
    """Within the block each model is loaded once. Outside it, a model's memory is freed with the stage that used it."""
    _kept.append({})
    try:
        yield
    finally:
        _kept.pop()


class Weights:
    """The tensors under one prefix of a checkpoint. Each goes to the device when it is first used."""

    def __init__(
        self, model: str, stored: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype, prefix: str = ""
    ) -> None:
        self.device, self.dtype = device, dtype
        self._model = model
        self._stored = stored
        self._prefix = prefix
        self._parts: dict[str, Weights] = {}

    @classmethod
    def load(cls, model: str, device: torch.device, dtype: torch.dtype | None = None) -> Weights:
        dtype = dtype or inference_dtype(device)
        loaded = _kept[0] if _kept else {}
        if (model, device, dtype) not in loaded:
            with reading(model) as folder:
                loaded[model, device, dtype] = cls(model, load_file(folder / "model.safetensors"), device, dtype)
        return loaded[model, device, dtype]

    def __getitem__(self, name: str) -> Weights:
        if name not in self._parts:
            prefix = f"{self._prefix}.{name}".lstrip(".")
            self._parts[name] = Weights(self._model, self._stored, self.device, self.dtype, prefix)
        return self._parts[name]

    @property
    def stored(self) -> Tensor:
        """The tensor of this name, as float32 on the CPU."""
        return self._raw.float()

    @property
    def _raw(self) -> Tensor:
        if self._prefix not in self._stored:
            raise damaged(self._model, model_folder(self._model), f"it lacks {self._prefix}")
        return self._stored[self._prefix]

    @cached_property
    def tensor(self) -> Tensor:
        return self.placed(self._raw)

    def placed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device).to(self.dtype)

    def derived(self, weight: Tensor, bias: Tensor) -> Weights:
        """A layer made from others."""
        return Weights(self._model, {"weight": weight, "bias": bias}, self.device, self.dtype)

    def linear(self, x: Tensor, activation: Activation = "none") -> Tensor:
        """Also a 1 × 1 convolution."""
        if self._matrix.is_mkldnn:
            return _packed_linear(x, self._matrix, self["bias"].tensor, activation)
        return _ACTIVATIONS[activation](F.linear(x, self._matrix, self["bias"].tensor))

    def norm(self, x: Tensor, eps: float = 1e-5) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self["weight"].tensor, self["bias"].tensor, eps)

    def conv(self, x: Tensor, stride: int = 1, activation: Activation = "none") -> Tensor:
        """Of [batch, height, width, channels], padded by half of the kernel."""
        _, inputs, size, _ = self["weight"]._raw.shape
        if size == 1:
            return self.linear(x[:, ::stride, ::stride].contiguous(), activation)
        groups = x.shape[-1] // inputs
        x = F.conv2d(x.permute(0, 3, 1, 2), self._kernel, self["bias"].tensor, stride, size // 2, groups=groups)
        return _ACTIVATIONS[activation](x.permute(0, 2, 3, 1))

    @cached_property
    def _matrix(self) -> Tensor:
        matrix = self.placed(self["weight"]._raw.flatten(1))
        # oneDNN would otherwise put it in its own order at every call, which adds up to half to the time.
        packs = self.device.type == "cpu" and self.dtype == torch.bfloat16 and _can_pack()
        return _packed(matrix) if packs else matrix

    @cached_property
    def _kernel(self) -> Tensor:
        return self.placed(self["weight"]._raw).contiguous(memory_format=torch.channels_last)


def _packed(matrix: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(matrix, 1024)


def _packed_linear(x: Tensor, packed: Tensor, bias: Tensor, activation: str) -> Tensor:
    form = "none" if activation == "gelu" else ""
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], form)


@cache
def _can_pack() -> bool:
    """Whether those two operators, which are private to PyTorch, are there and agree with the public ones."""
    matrix = torch.arange(32 * 64).sin().reshape(32, 64).bfloat16()
    x = matrix[None, :5] / 16
    bias = matrix[0, :32]
    try:
        for name, activate in _ACTIVATIONS.items():
            found = _packed_linear(x, _packed(matrix), bias, name)
            if not torch.allclose(found, activate(F.linear(x, matrix, bias)), rtol=0.02, atol=0.02):
                return False
    except AttributeError, RuntimeError, TypeError:
        return False
    return True


def normalised(rgb: Tensor) -> Tensor:
    """uint8 [..., 3] as float32, by ImageNet's statistics."""
    statistics = zip((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), rgb.unbind(-1), strict=True)
    return torch.stack([(channel / 255 - mean) / deviation for mean, deviation, channel in statistics], -1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, *, heads: int) -> Tensor:
    """[batch, tokens, channels] each."""
    queries, keys, values = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    if queries.is_cuda:
        with sdpa_kernel(_SDPA_BACKENDS):
            return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
    # Written out, because on a CPU the fused attention is three times slower.
    queries, keys, values = (x.contiguous().flatten(0, 1) for x in (queries * queries.shape[-1] ** -0.5, keys, values))
    scores = queries[..., 0].numel() * keys.shape[1]
    chunk_count = min(scores // _MAX_SCORES, queries.shape[1] // _MIN_CHUNK_QUERIES)
    chunks = queries.chunk(max(chunk_count, 1), 1)
    parts = [chunk.bmm(keys.mT).softmax(-1).bmm(values) for chunk in chunks]
    attended = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    return attended.unflatten(0, (-1, heads)).transpose(1, 2).flatten(2)


def attention(layer: Weights, queries: Tensor, keys: Tensor, values: Tensor, out: str = "o_proj") -> Tensor:
    """A whole layer with eight heads, as DETR and SAM's decoder have it."""
    projected = layer["q_proj"].linear(queries), layer["k_proj"].linear(keys), layer["v_proj"].linear(values)
    return layer[out].linear(attend(*projected, heads=8))


def sines(positions: Tensor, count: int) -> Tensor:
    """[..., count, 2]: the sine and cosine of each position at falling frequencies."""
    angles = positions[..., None] * (torch.arange(count, device=positions.device) * (-math.log(10_000) / count)).exp()
    return torch.stack([angles.sin(), angles.cos()], -1)


def grid_sines(height: int, width: int, channels: int) -> Tensor:
    """[1, height × width, channels]: the position embedding of DETR and SAM."""
    angles = (torch.arange(1, side + 1) * (2 * torch.pi / side) for side in (height, width))
    return sines(torch.cartesian_prod(*angles), channels // 4).reshape(1, height * width, channels)


class CudaGraphCache:
    """Calls functions from tensors to a tuple of them. On a GPU, shapes that keep coming replay a CUDA graph.

    Launching these networks' hundreds of small kernels from Python takes several times longer than running them.
    """

    def __init__(self) -> None:
        self._calls: Counter[tuple] = Counter()
        self._graphs: dict[tuple, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}

    def __call__(self, function: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        key = function.__name__, *(x.shape for x in inputs)
        self._calls[key] += 1
        if not inputs[0].is_cuda or self._calls[key] < _CAPTURE_AT_CALL:
            return function(*inputs)
        with torch.cuda.device(inputs[0].device):
            if key not in self._graphs:
                graph = torch.cuda.CUDAGraph()
                static_inputs = [x.clone() for x in inputs]
                with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._graphs[key] = graph, static_inputs, function(*static_inputs)
            graph, static_inputs, outputs = self._graphs[key]
            for buffer, x in zip(static_inputs, inputs, strict=True):
                buffer.copy_(x)
            graph.replay()
            return tuple(x.clone() for x in outputs)
