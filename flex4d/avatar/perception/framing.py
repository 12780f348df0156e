"""The kinds of crop that the surface network reads: a whole person, their head and a hand, and a whole animal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flex4d.bodies.anatomy import other_sides
from flex4d.bodies.human import load_body
from flex4d.bodies.human.face import FEATURES
from flex4d.bodies.human.skeleton import FINGERS
from flex4d.bodies.model import BodyModel
from flex4d.bodies.quadruped import load_quadruped


@dataclass(frozen=True)
class Framing:
    number: int
    """The network's name for it."""
    tokens: int
    load_body: Callable[[], BodyModel] = load_body
    close_ups: tuple[Framing, ...] = ()
    """Those that are cut from this one."""
    part: str | None = None
    """The part of the body that a close-up is of."""
    field: float = 2.0
    """Metres across it, on the template."""
    sized_by: tuple[str, ...] = ()
    """Keypoints of a wider crop, whose spread gives a close-up's size..."""
    centred_on: tuple[str, ...] = ("pelvis",)
    """...whose mean is its middle..."""
    upright: tuple[str, ...] = ("pelvis", "neck")
    """...and the two that lead from its bottom to its top. With none, it keeps the world's up."""
    reads: tuple[str, ...] = ()
    """The keypoints that are taken from a close-up."""
    is_mirrored: bool = False
    """The network knows only left hands, so it is shown a right one's mirror image."""

    @property
    def body(self) -> BodyModel:
        return self.load_body()

    def indices(self, names: tuple[str, ...]) -> np.ndarray:
        """Of named keypoints, in the body's detailed list."""
        found = self.body.keypoint_indices(*names)
        return np.take(other_sides(self.body.keypoint_names), found) if self.is_mirrored else np.array(found)

    @cached_property
    def keypoints(self) -> np.ndarray:
        """Those that this crop gives."""
        body = self.body
        return self.indices(self.reads) if self.part else np.arange(len(body.keypoint_names) - len(body.details))

    @property
    def as_shown(self) -> Framing:
        """What the network takes it for."""
        return HANDS[0] if self.is_mirrored else self

    @property
    def is_hand(self) -> bool:
        return "hand" in (self.part or "")

    @property
    def parts(self) -> list[int]:
        """Those that this crop matches with the template."""
        anatomy = self.body.anatomy
        return [anatomy.part[self.part]] if self.part else list(range(len(anatomy.body_parts)))

    def field_of(self, keypoints: np.ndarray) -> float:
        """A close-up's width, in the units of a person's keypoints (K, 3)."""
        body = self.body
        sizing = self.indices(self.sized_by)
        usual = body.keypoints(body.vertices, body.joints)
        return self.field * float(np.sqrt(keypoints[sizing].var(0).sum() / usual[sizing].var(0).sum()))

    @cached_property
    def origin(self) -> np.ndarray:
        """The place on the template from which the network measures."""
        body = self.body
        points = body.keypoints(body.vertices, body.joints)
        return points[self.indices(self.centred_on)].mean(0)


def _hand(side: str) -> Framing:
    knuckles = ("left_index", "left_pinky")
    return Framing(
        number=2,
        tokens=64,
        part=f"{side}_hand",
        field=0.32,
        sized_by=("left_shoulder", "left_elbow", "left_wrist", *knuckles),
        centred_on=knuckles,
        upright=("left_elbow", "left_index"),
        reads=("left_wrist", *knuckles, *(f"left_{finger}_tip" for finger in FINGERS)),
        is_mirrored=side == "right",
    )


_SKULL = ("head", "nose", "crown", "left_ear", "right_ear")
HEAD = Framing(
    number=1,
    tokens=144,
    part="head",
    field=0.34,
    sized_by=_SKULL,
    centred_on=("nose", "left_ear", "right_ear"),
    upright=("neck", "crown"),
    reads=(*_SKULL, *FEATURES),
)
HANDS = _hand("left"), _hand("right")
PERSON = Framing(number=0, tokens=192, close_ups=(HEAD, *HANDS))
ANIMAL = Framing(number=0, tokens=144, load_body=load_quadruped, centred_on=("ribs",), upright=())
