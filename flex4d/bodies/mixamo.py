"""Mixamo's name for each joint of any body model. Those that only animals have are named in the same style."""

from flex4d.bodies.human.skeleton import FINGERS

_MIDDLE = {"pelvis": "Hips", "waist": "Spine", "ribs": "Spine1", "chest": "Spine2", "neck": "Neck", "nape": "Neck1"}
_MIDDLE |= {"head": "Head"} | {f"tail{number}": f"Tail{number}" for number in (1, 2, 3, 4)}
_SIDE = {"collar": "Shoulder", "shoulder": "Arm", "elbow": "ForeArm", "wrist": "Hand", "forepaw": "FingerBase"}
_SIDE |= {"hip": "UpLeg", "knee": "Leg", "ankle": "Foot", "hindpaw": "ToeBase", "ear": "Ear"}
_SIDE |= {f"{finger}{number}": f"Hand{finger.title()}{number}" for finger in FINGERS for number in (1, 2, 3)}

MIXAMO_NAMES = _MIDDLE | {
    f"{side}_{ours}": side.title() + theirs for side in ("left", "right") for ours, theirs in _SIDE.items()
}
