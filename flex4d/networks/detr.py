"""DETR with a ResNet-50 (Carion et al., 2020)."""

from torch import Tensor
from torch.nn import functional as F

from flex4d.networks.layers import Weights, attention, grid_sines, normalised

_BLOCKS = (3, 4, 6, 3)
_LAYERS = 6


class Detr:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        resnet = weights["model.backbone.conv_encoder.model"]
        self._stem = _folded(resnet["conv1"], resnet["bn1"])
        self._blocks = []
        for stage, count in enumerate(_BLOCKS, 1):
            for index in range(count):
                block = resnet[f"layer{stage}.{index}"]
                convs = [_folded(block[f"conv{i}"], block[f"bn{i}"]) for i in (1, 2, 3)]
                shortcut = None if index else _folded(block["downsample.0"], block["downsample.1"])
                self._blocks.append((convs, shortcut, 2 if stage > 1 and not index else 1))

    def __call__(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [batch, height, width, 3] to class logits [batch, 100, 92] and boxes' middles and sizes, 0 to 1."""
        weights = self._weights
        x = weights["model.input_projection"].linear(self._features(normalised(rgb).to(weights.dtype)))
        positions = weights.placed(grid_sines(*x.shape[1:]))
        x = x.flatten(1, 2)
        for layer in (weights[f"model.encoder.layers.{index}"] for index in range(_LAYERS)):
            x = _feed_forward(layer, _attended(layer, "self_attn", x, x + positions, x + positions, x))
        queries = weights["model.query_position_embeddings.weight"].tensor
        y = x.new_zeros(len(x), *queries.shape)
        keys = x + positions
        for layer in (weights[f"model.decoder.layers.{index}"] for index in range(_LAYERS)):
            y = _attended(layer, "self_attn", y, y + queries, y + queries, y)
            y = _feed_forward(layer, _attended(layer, "encoder_attn", y, y + queries, keys, x))
        boxes = y = weights["model.decoder.layernorm"].norm(y)
        for index in range(3):
            boxes = weights[f"bbox_predictor.layers.{index}"].linear(boxes, "relu" if index < 2 else "none")
        return weights["class_labels_classifier"].linear(y).float(), boxes.float().sigmoid()

    def _features(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self._stem.conv(x, 2, "relu").permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
        for (reduce, spatial, expand), shortcut, stride in self._blocks:
            residual = expand.conv(spatial.conv(reduce.conv(x, 1, "relu"), stride, "relu"))
            x = residual.add_(shortcut.conv(x, stride) if shortcut else x).relu_()
        return x


def _folded(conv: Weights, norm: Weights) -> Weights:
    """A convolution with its frozen batch norm."""
    scale = norm["weight"].stored * (norm["running_var"].stored + 1e-5).rsqrt()
    weight = (conv["weight"].stored * scale[:, None, None, None]).to(conv.dtype)
    return conv.derived(weight, norm["bias"].stored - norm["running_mean"].stored * scale)


def _attended(layer: Weights, name: str, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return layer[f"{name}_layer_norm"].norm(x + attention(layer[name], queries, keys, values, "out_proj"))


def _feed_forward(layer: Weights, x: Tensor) -> Tensor:
    return layer["final_layer_norm"].norm(x + layer["fc2"].linear(layer["fc1"].linear(x, "relu")))
