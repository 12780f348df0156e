"""The pretrained networks' real architectures with seeded random weights, for tests that download nothing."""

import torch

from flex4d.runtime.hub import DETECTOR, FEATURES, SEGMENTER


def save_random_models(folder):
    """Fill a folder for $FLEX4D_MODELS. Every layer has an effect, unlike after transformers' own initialisation."""
    import transformers as t

    with torch.device("meta"):
        models = {
            DETECTOR: t.DetrForObjectDetection(t.DetrConfig(num_labels=91)),
            SEGMENTER: t.Sam2VideoModel(t.Sam2VideoConfig()),
            FEATURES: t.Dinov2Model(t.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)),
        }
    random = torch.Generator().manual_seed(0)
    for name, model in models.items():
        for key, tensor in model.to_empty(device="cpu").state_dict().items():
            if not tensor.is_floating_point():
                continue
            if tensor.ndim > 1:
                tensor.normal_(0, 0.7 * tensor[0].numel() ** -0.5, generator=random)
            elif key.endswith(("bias", "running_mean")):
                tensor.normal_(0, 0.05, generator=random)
            else:
                tensor.uniform_(0.8, 1.2, generator=random)
            if key.endswith("pred_obj_score_head.proj_out.bias"):  # the object is there
                tensor.fill_(5)
            if key.endswith("iou_prediction_head.proj_out.bias"):  # rounding does not change which mask is chosen
                tensor[2] = 5
        model.save_pretrained(folder / name)
