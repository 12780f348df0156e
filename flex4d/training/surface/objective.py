"""What the surface network is trained to minimise, and its scores."""

from torch import Tensor
from torch.nn import functional as F

from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.network import Prediction
from flex4d.runtime.devices import send
from flex4d.training.streaming import Batch


class Errors:
    """Of each cell's rest position and depth, and of the framing's keypoints across the view and in depth."""

    def __init__(self, prediction: Prediction, batch: Batch, framing: Framing) -> None:
        device = prediction.rest.device
        self._prediction = prediction
        self._batch = batch
        self._framing = framing
        self._parts = batch["parts"].long()
        self._is_own = (self._parts >= min(framing.parts)) & (self._parts <= max(framing.parts))
        self._keypoints = batch["keypoints"]
        residual = prediction.keypoints - self._keypoints
        self._rest = (prediction.rest - send(framing.origin, device) - batch["rest"]).norm(dim=-1)
        self._depth = (prediction.depth - batch["depth"]).abs()
        self._across = residual[..., :2].norm(dim=-1)
        self._along = residual[..., 2].abs()
        self._hand = (prediction.hand[:, 0] - batch["hand"]).abs()

    def loss(self) -> Tensor:
        prediction = self._prediction
        dense = _laplace_nll(self._rest, prediction.rest_sigma, 0.02 * self._framing.field) + self._depth
        sigma = prediction.sigma
        places = _laplace_nll(self._across, sigma[..., 0], 0.4) + _laplace_nll(self._along, sigma[..., 1], 0.7)
        # Each keypoint attends to the patches nearest to it.
        gaps = (self._batch["places"][:, :, None] + 0.5 - self._keypoints[:, None, :, :2]).square().sum(-1)
        near = (-gaps / 1.5).softmax(1) * (gaps.amin(1, keepdim=True) < 9)
        return (
            F.cross_entropy(prediction.parts.flatten(0, 2).T[None], self._parts.flatten()[None], ignore_index=-1)
            + (dense * self._is_own).sum() / (self._is_own.sum() + 1)
            + places.mean()
            - 0.2 * (near * prediction.heat).sum(1).mean()
            + self._framing.is_hand * _laplace_nll(self._hand, prediction.hand[:, 1], 0.15).mean()
        )

    def scores(self) -> dict[str, float]:
        """Means, of which the keypoints' are over those within the crop's grid."""
        centimetres = 100 * self._batch["metres_per_patch"][:, None]
        places = self._batch["places"]
        inside = (self._keypoints[..., :2] >= places.amin(1, True)) & (
            self._keypoints[..., :2] <= places.amax(1, True) + 1
        )
        scores = {
            "part_accuracy": (self._prediction.parts.argmax(-1) == self._parts)[self._parts >= 0].float(),
            "rest_cm": 100 * self._rest[self._is_own],
            "depth_cm": (self._depth * centimetres[..., None])[self._is_own],
            "keypoint_cm": (self._across * centimetres)[inside.all(-1)],
            "keypoint_depth_cm": (self._along * centimetres)[inside.all(-1)],
        }
        if self._framing.is_hand:
            scores["curl"] = self._hand
        return {name: round(float(values.mean()), 3) for name, values in scores.items()}


def _laplace_nll(error: Tensor, sigma: Tensor, typical: float) -> Tensor:
    """Teaches `sigma` to be the expected error. The root keeps hard cases from being given up on."""
    return (error / sigma + sigma.log()) * (sigma.detach() / typical).sqrt().clamp(max=2)
