"""A four-legged animal's 31 joints. With no joint turned, it stands square, with its tail out behind it.

Joints and parts are named after the human ones that they correspond to: the wrist is the carpus (a horse's "knee"), the
knee is the stifle and the ankle is the hock. A positive turn about X swings a leg back, and lowers the head.
"""

from flex4d.bodies.anatomy import Anatomy

ANATOMY = Anatomy(
    middle=[
        ("pelvis", "", "torso", (-1e4, -1e4, -1e4), (1e4, 1e4, 1e4)),
        ("waist", "pelvis", "torso", (-20, -20, -25), (35, 20, 25)),
        ("ribs", "waist", "torso", (-20, -20, -25), (25, 20, 25)),
        ("chest", "ribs", "torso", (-20, -20, -25), (20, 20, 25)),
        ("neck", "chest", "neck", (-45, -25, -45), (95, 25, 45)),
        ("nape", "neck", "neck", (-35, -30, -45), (45, 30, 45)),
        ("head", "nape", "head", (-80, -40, -50), (55, 40, 50)),
        ("tail1", "pelvis", "tail", (-70, -10, -55), (110, 10, 55)),
        ("tail2", "tail1", "tail", (-45, -10, -55), (70, 10, 55)),
        ("tail3", "tail2", "tail", (-45, -10, -55), (70, 10, 55)),
        ("tail4", "tail3", "tail", (-45, -10, -55), (70, 10, 55)),
    ],
    left=[
        ("ear", "head", "ear", (-55, -15, -40), (40, 125, 50)),
        ("collar", "chest", "torso", (-25, -10, -10), (25, 10, 10)),
        ("shoulder", "collar", "upper_arm", (-80, -30, -25), (80, 20, 25)),
        ("elbow", "shoulder", "forearm", (-130, -8, -15), (45, 8, 15)),
        ("wrist", "elbow", "hand", (-25, -10, -15), (168, 10, 15)),
        ("forepaw", "wrist", "hand", (-65, -8, -10), (95, 8, 10)),
        ("hip", "pelvis", "thigh", (-90, -45, -30), (85, 20, 35)),
        ("knee", "hip", "shin", (-55, -6, -12), (125, 6, 12)),
        ("ankle", "knee", "foot", (-155, -8, -12), (45, 8, 12)),
        ("hindpaw", "ankle", "foot", (-65, -8, -10), (95, 8, 10)),
    ],
    worn=["object"],
)
