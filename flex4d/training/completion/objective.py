"""What the completion network is trained to do, and how well it does it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from flex4d.avatar.completion.network import (
    FALLBACKS,
    MAX_LAYERS,
    CompletionNetwork,
    draw_texels,
    gather,
    guess_colours,
    similarity,
)
from flex4d.runtime.devices import inference_dtype
from flex4d.training.streaming import Batch

_QUERIES, _KEYS = 256, 384  # texels of each example
_SCORED = 1024  # queries and keys of each held-out example
_TOLERANCE = 0.07  # the distance between colours at which the likelihood has fallen to a quarter
# What a key's likelihood is multiplied by if it is on another layer, or is a fallback.
_OTHER_LAYER, _FALLBACK = 0.3, 0.05
# How often a query is drawn, against an unseen one, if it is well seen, or if nothing of its layer is.
_SEEN_SHARE, _HIDDEN_LAYER_SHARE = 0.1, 0.2
_LEAST_SEEN = 8  # texels of a layer, for it to count as seen
_TRUST_WEIGHT, _LAYER_WEIGHT = 4, 0.4
_WRONG = 0.15  # the distance between colours from which one is plainly wrong


def loss(network: CompletionNetwork, batch: Batch) -> Tensor:
    """The true colours' negative log likelihood under the attention, and cross-entropies of trust and layers."""
    flat = {name: values.flatten(1, 2) for name, values in batch.items()}
    known = flat["observed"][..., 3]
    need = 1 - (1 - _SEEN_SHARE) * known * (1 - flat["faults"])
    need = need * flat["observed"][..., 5] * torch.where(_is_layer_seen(flat), 1, _HIDDEN_LAYER_SHARE)
    queries = draw_texels(need, _QUERIES)
    keys = draw_texels(known, _KEYS)
    usable = gather(known, keys) > 0
    device = known.device
    with torch.autocast(device.type, torch.bfloat16, enabled=inference_dtype(device) == torch.bfloat16):
        found = network(batch["observed"], torch.cat([queries, keys], 1))
    attention = network.attention(found.queries[:, :_QUERIES], found.keys[:, _QUERIES:], usable)
    layers = gather(flat["layers"], queries)
    offered = network.with_fallbacks(gather(flat["observed"], keys)[..., :3])
    shares = torch.where(layers[..., None] == gather(flat["sources"], keys)[:, None], 1, _OTHER_LAYER)
    likelihoods = similarity(gather(flat["colours"], queries), offered, _TOLERANCE)
    likelihoods *= F.pad(shares, (0, len(FALLBACKS)), value=_FALLBACK)
    colour = -(attention * likelihoods).sum(-1).log().mean()
    sound = 1 - gather(flat["faults"], keys)
    trust = F.binary_cross_entropy_with_logits(found.trust[:, _QUERIES:], sound, usable.float())
    layer = F.cross_entropy(found.layers[:, :_QUERIES].flatten(0, 1), layers.flatten())
    return colour + _TRUST_WEIGHT * trust + _LAYER_WEIGHT * layer


def _is_layer_seen(flat: Batch) -> Tensor:
    known = flat["observed"][..., 3]
    seen = known.new_zeros(len(known), MAX_LAYERS).scatter_add(1, flat["sources"], known)
    return seen.gather(1, flat["layers"]) >= _LEAST_SEEN


@torch.no_grad()
def score(network: CompletionNetwork, batch: Batch) -> dict[str, float]:
    """Over the unseen texels of layers that were seen somewhere, and over the seen texels for the faults."""
    columns: dict[str, list[Tensor]] = {}
    generator = torch.Generator(batch["layers"].device).manual_seed(0)
    for index in range(len(batch["layers"])):
        flat = {name: values[index, None].flatten(1, 2) for name, values in batch.items()}
        seen, known, _, present = flat["observed"][0].split([3, 1, 1, 1], -1)
        known = known[:, 0]
        found = network(batch["observed"][index, None], torch.arange(len(known), device=known.device)[None])
        unseen = (known < 0.1) & (present[:, 0] > 0) & _is_layer_seen(flat)[0]
        if not unseen.any():
            continue
        queries = draw_texels(unseen[None].float(), min(_SCORED, int(unseen.sum())), generator)[0]
        keys = draw_texels(known[None], min(_SCORED, int(known.count_nonzero())), generator)[0]
        colours = guess_colours(network, found.queries[0, queries], found.keys[0, keys], seen[keys]).colours
        errors = (colours - flat["colours"][0, queries]).norm(dim=-1)
        is_fault = flat["faults"][0, keys] > 0.5
        is_doubted = found.trust[0, keys] < 0
        scores = {
            "colour_error_levels": 255 * errors,
            "wrong_colour_share": errors > _WRONG,
            "layer_accuracy": found.layers[0, queries].argmax(-1) == flat["layers"][0, queries],
            "fault_recall": is_doubted[is_fault],
            "fault_precision": is_fault[is_doubted],
        }
        for name, values in scores.items():
            columns.setdefault(name, []).append(values.float())
    return {name: round(float(torch.cat(values).mean().nan_to_num()), 3) for name, values in columns.items()}
