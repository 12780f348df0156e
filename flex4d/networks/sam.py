"""SAM 2.1's video model (Ravi et al., 2024) for one object: the mask decoder, and the memory that prompts it."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from flex4d.networks.hiera import Hiera
from flex4d.networks.layers import CudaGraphCache, Weights, attend, attention, grid_sines, sines

_WIDTH = 256  # channels
_MEMORY_WIDTH = 64
_ABSENT = -1024.0  # the logit everywhere while the object is hidden
_STABILITY_OFFSET = 0.05  # logits
_MIN_STABILITY = 0.98  # the share of a mask that survives the stricter threshold
_KEPT_PICTURES = 4
_MAX_POINTER_AGE = 15  # pictures


class Memory(NamedTuple):
    """What is kept of one picture."""

    features: Tensor  # [(side / 16)², 64]
    pointer: Tensor  # [256]


class Prediction(NamedTuple):
    logits: Tensor  # [side / 4, side / 4]
    memory: Memory
    embedding: Tensor  # the picture's, from which `revised` makes another memory


class Sam:
    """Takes uint8 pictures [side, side, 3] on the weights' device, and gives logits [side / 4, side / 4]."""

    def __init__(self, weights: Weights, side: int) -> None:
        self.weights = weights
        self._side = side
        cells = side // 16
        self._encoder = Hiera(weights, side)
        self._graphs = CudaGraphCache()
        self._prompted: deque[tuple[Tensor, tuple[Tensor, ...]]] = deque(maxlen=_KEPT_PICTURES)
        """The last pictures that were prompted, and their features: of the anchors tried, one is started from."""
        self._positions = weights.placed(0.1 * grid_sines(cells, cells, _WIDTH))
        ages = weights["memory_temporal_positional_encoding"].stored[:, 0]
        self._memory_positions = weights.placed(grid_sines(cells, cells, _MEMORY_WIDTH) + ages)
        grid = torch.cartesian_prod(torch.arange(cells), torch.arange(cells)).flip(1)
        self._decoder_positions = _fourier(weights["shared_image_embedding"], (grid + 0.5) / cells)[None]
        self._rope = torch.view_as_complex(sines(grid, _WIDTH // 4).flip(-1).flatten(1, 2)).to(weights.device)
        self._upscalers = [_as_linear(weights[f"mask_decoder.upscale_conv{index}"]) for index in (1, 2)]

    def prompted(self, rgb: Tensor, points: Tensor, labels: list[int]) -> Prediction:
        """Points [N, 2] run from 0 to 1. A label is 0 off the object, 1 on it, and 2 and 3 for a box's corners."""
        x, fine, prompts = self._prompt(rgb, points, labels)
        logits, pointer, is_present = self._decode(x + self.weights["no_memory_embedding"].tensor, fine, prompts)
        features = self._encode_memory(x, (self._upsampled(logits) > 0).float(), is_present)
        return Prediction(logits, Memory(features, pointer), x)

    def proposals(self, rgb: Tensor, points: Tensor, labels: list[int]) -> tuple[Tensor, Tensor]:
        """Three masks that the prompt may mean, such as a sleeve, a shirt and a person, with their predicted IoUs."""
        x, fine, prompts = self._prompt(rgb, points, labels)
        masks, ious, _ = self._masks(x + self.weights["no_memory_embedding"].tensor, fine, prompts)
        return masks[1:], ious[0, 1:].float().sigmoid()

    def tracked(self, rgb: Tensor, memories: list[Memory], steps: int) -> Prediction:
        """The prompted picture's memory comes first, `steps` pictures ago, and then the others from the latest back."""
        ages = torch.tensor([steps, *range(1, len(memories))]).to(rgb.device)
        past = map(torch.stack, zip(*memories, strict=True))
        *fine, x = self._graphs(self._encode, rgb)
        logits, *memory = self._graphs(self._track, *fine, x, *past, ages)
        return Prediction(logits, Memory(*memory), x)

    def revised(self, prediction: Prediction, logits: Tensor) -> Memory:
        """The memory that a picture would have left, had these been its logits."""
        mask = self._upsampled(logits).sigmoid()
        return prediction.memory._replace(features=self._encode_memory(prediction.embedding, mask, logits.max() > 0))

    def _prompt(self, rgb: Tensor, points: Tensor, labels: list[int]) -> tuple[Tensor, list[Tensor], Tensor]:
        features = next((features for seen, features in self._prompted if torch.equal(rgb, seen)), None)
        if features is None:
            features = self._graphs(self._encode, rgb)
            self._prompted.append((rgb.clone(), features))
        *fine, x = features
        prompts = _fourier(self.weights["prompt_encoder.shared_embedding"], points + 0.5 / self._side)
        return x, fine, prompts + self.weights["prompt_encoder.point_embed.weight"].tensor[labels]

    def _encode(self, rgb: Tensor) -> tuple[Tensor, ...]:
        finest, fine, x = self._encoder(rgb[None])
        return finest, fine, x.flatten(1, 2)

    def _track(self, finest: Tensor, fine: Tensor, x: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        nothing = self.weights["prompt_encoder.not_a_point_embed.weight"].tensor
        logits, pointer, is_present = self._decode(self._memory_attention(x, *past), [finest, fine], nothing)
        return logits, self._encode_memory(x, self._upsampled(logits).sigmoid(), is_present), pointer

    def _memory_attention(self, x: Tensor, memories: Tensor, pointers: Tensor, ages: Tensor) -> Tensor:
        weights = self.weights
        count = len(memories)
        temporal = sines(ages / _MAX_POINTER_AGE, _WIDTH // 4).repeat_interleave(2, 1).mT.flatten(1).to(x.dtype)
        temporal = weights["temporal_positional_encoding_projection_layer"].linear(temporal)
        pointers = pointers.view(count, -1, _MEMORY_WIDTH)
        values = torch.cat([memories.flatten(0, 1), pointers.flatten(0, 1)])[None]
        placed = memories + torch.cat([self._memory_positions[-1:], self._memory_positions[: count - 1]])
        timed = (pointers + temporal[:, None]).flatten(0, 1)
        x = x + self._positions
        for layer in (weights[f"memory_attention.layers.{index}"] for index in range(4)):
            self_attention = layer["self_attn"]
            y = layer["layer_norm1"].norm(x)
            queries, keys = (self._with_rope(self_attention[name].linear(y)) for name in ("q_proj", "k_proj"))
            x = x + self_attention["o_proj"].linear(attend(queries, keys, self_attention["v_proj"].linear(y), heads=1))
            cross = layer["cross_attn_image"]
            y = layer["layer_norm2"].norm(x)
            keys = self._with_rope(cross["k_proj"].linear(placed)).flatten(0, 1)
            keys = torch.cat([keys, cross["k_proj"].linear(timed)])[None]
            # An attention's weights sum to 1, so the values can be widened afterwards, at a quarter of the cost.
            attended = attend(self._with_rope(cross["q_proj"].linear(y)), keys, values, heads=1)
            x = x + cross["o_proj"].linear(cross["v_proj"].linear(attended))
            x = x + layer["linear2"].linear(layer["linear1"].linear(layer["layer_norm3"].norm(x), "relu"))
        return weights["memory_attention.layer_norm"].norm(x)

    def _with_rope(self, x: Tensor) -> Tensor:
        """With rotary position embeddings."""
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._rope).flatten(-2).to(x.dtype)

    def _masks(self, x: Tensor, fine: list[Tensor], prompts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The decoder's four masks, the logits of their predicted IoUs, and its output tokens."""
        weights = self.weights
        decoder = self.weights["mask_decoder"]
        outputs = [decoder[f"{name}.weight"].tensor for name in ("obj_score_token", "iou_token", "mask_tokens")]
        tokens = torch.cat([*outputs, prompts, weights["prompt_encoder.not_a_point_embed.weight"].tensor])[None]
        x = x + weights["prompt_encoder.no_mask_embed.weight"].tensor
        (tokens,), x = _two_way(decoder["transformer"], tokens, x, self._decoder_positions)
        x = _pixel_shuffle(self._upscalers[0].linear(x.unflatten(1, (self._side // 16, -1)))) + fine[1]
        x = F.gelu(decoder["upscale_layer_norm"].norm(x, 1e-6))
        x = F.gelu(_pixel_shuffle(self._upscalers[1].linear(x)) + fine[0])
        filters = torch.cat([_mlp(decoder[f"output_hypernetworks_mlps.{i}"], tokens[2 + i, None]) for i in range(4)])
        masks = (x[0].float() @ filters.float().T).movedim(-1, 0)
        return masks, _mlp(decoder["iou_prediction_head"], tokens[1:2]), tokens

    def _decode(self, x: Tensor, fine: list[Tensor], prompts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the object's pointer, and whether it is present."""
        weights = self.weights
        masks, ious, tokens = self._masks(x, fine, prompts)
        best = 1 + ious[:, 1:].argmax(1)
        if len(prompts) > 1:  # a box leaves no doubt about what is meant, so the first mask stands if it is stable
            stable = (masks[0] > _STABILITY_OFFSET).sum() >= _MIN_STABILITY * (masks[0] > -_STABILITY_OFFSET).sum()
            best = best * ~stable
            token = tokens[2:3]
        else:
            token = tokens.index_select(0, 2 + best)
        is_present = _mlp(weights["mask_decoder.pred_obj_score_head"], tokens[:1]) > 0
        pointer = _mlp(weights["object_pointer_proj"], token).where(is_present, weights["no_object_pointer"].tensor)
        return masks.index_select(0, best)[0].masked_fill(~is_present, _ABSENT), pointer[0], is_present

    def _upsampled(self, logits: Tensor) -> Tensor:
        return F.interpolate(logits[None, None], scale_factor=4, mode="bilinear")[0, 0]

    def _encode_memory(self, x: Tensor, mask: Tensor, is_present: Tensor) -> Tensor:
        encoder = self.weights["memory_encoder"]
        y = (20 * mask - 10).to(x.dtype)[None, ..., None]
        for layer in (encoder[f"mask_downsampler.layers.{index}"] for index in range(4)):
            y = F.gelu(layer["layer_norm"].norm(layer["conv"].conv(y, 2), 1e-6))
        y = encoder["mask_downsampler.final_conv"].linear(y) + encoder["feature_projection"].linear(x).view(y.shape)
        for layer in (encoder[f"memory_fuser.layers.{index}"] for index in range(2)):
            normed = layer["layer_norm"].norm(layer["depthwise_conv"].conv(y), 1e-6)
            wide = layer["pointwise_conv1"].linear(normed, "gelu")
            y = y + layer["scale"].tensor * layer["pointwise_conv2"].linear(wide)
        occlusion = ~is_present * self.weights["occlusion_spatial_embedding_parameter"].tensor
        return encoder["projection"].linear(y).flatten(0, 2) + occlusion


def _two_way(transformer: Weights, tokens: Tensor, x: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens and the picture's features, after each has attended to the other."""
    token_positions = tokens
    for index in range(2):
        layer = transformer[f"layers.{index}"]
        keys = x + positions
        queries = tokens + token_positions if index else tokens
        mixed = attention(layer["self_attn"], queries, queries, tokens)
        tokens = layer["layer_norm1"].norm(tokens + mixed if index else mixed)
        attended = attention(layer["cross_attn_token_to_image"], tokens + token_positions, keys, x)
        tokens = layer["layer_norm2"].norm(tokens + attended)
        tokens = tokens + layer["mlp.proj_out"].linear(layer["mlp.proj_in"].linear(tokens, "relu"))
        tokens = layer["layer_norm3"].norm(tokens)
        x = layer["layer_norm4"].norm(
            x + attention(layer["cross_attn_image_to_token"], keys, tokens + token_positions, tokens)
        )
    attended = attention(transformer["final_attn_token_to_image"], tokens + token_positions, x + positions, x)
    return transformer["layer_norm_final_attn"].norm(tokens + attended), x


def _mlp(layers: Weights, x: Tensor) -> Tensor:
    return layers["proj_out"].linear(layers["layers.0"].linear(layers["proj_in"].linear(x, "relu"), "relu"))


def _fourier(embedding: Weights, points: Tensor) -> Tensor:
    angles = 2 * torch.pi * (2 * points - 1) @ embedding["positional_embedding"].stored
    return embedding.placed(torch.cat([angles.sin(), angles.cos()], -1))


def _as_linear(conv: Weights) -> Weights:
    """A transposed 2 × 2 convolution with stride 2, for `_pixel_shuffle` to finish."""
    return conv.derived(conv["weight"].stored.permute(2, 3, 1, 0).flatten(0, 2), conv["bias"].stored.repeat(4))


def _pixel_shuffle(x: Tensor) -> Tensor:
    return x.unflatten(-1, (2, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
