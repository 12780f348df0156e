"""Layers with PyTorch's private operators, and without them."""

import weakref
from functools import cache

import pytest
import torch
from safetensors.torch import save_file

from flex4d.networks import layers
from flex4d.runtime.devices import inference_dtype

CPU = torch.device("cpu")
FAULTS = {
    "none": None,
    "gone": lambda *arguments: torch.ops.mkldnn._no_such_operator(),
    "other arguments": lambda x, *arguments: torch.ops.mkldnn._linear_pointwise(x),
    "other results": lambda x, packed, bias, activation: x.new_zeros(*x.shape[:-1], len(bias)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_linear_layer_is_right_whatever_becomes_of_the_private_operators(monkeypatch, fault):
    monkeypatch.setattr(layers, "_can_pack", cache(layers._can_pack.__wrapped__))
    if FAULTS[fault]:
        monkeypatch.setattr(layers, "_packed_linear", FAULTS[fault])
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=generator).bfloat16() for shape in ((24, 40), (24,), (2, 7, 40)))
    layer = layers.Weights("model", {"weight": weight, "bias": bias}, CPU, torch.bfloat16)
    exact = x.double() @ weight.double().T + bias.double()
    wanted = {"none": exact, "relu": exact.clamp(min=0), "gelu": exact * torch.special.ndtr(exact)}
    for activation, values in wanted.items():
        torch.testing.assert_close(layer.linear(x, activation).double(), values, rtol=0.02, atol=0.02)


def test_without_the_private_test_for_bfloat16_the_cpu_uses_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert inference_dtype(CPU) == torch.float32


def test_a_model_is_loaded_once_only_while_weights_are_kept(tmp_path):
    save_file({"bias": torch.ones(2)}, tmp_path / "model.safetensors")
    with layers.keeping_weights():
        kept = weakref.ref(layers.Weights.load(str(tmp_path), CPU))
        assert layers.Weights.load(str(tmp_path), CPU) is kept()
    assert kept() is None
