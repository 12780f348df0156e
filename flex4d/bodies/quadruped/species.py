"""The proportions of each kind of animal, and how individuals differ from them."""

import re
from dataclasses import dataclass

import numpy as np

MEASURES = {
    "trunk": ("length", "croup", "chest_depth", "waist_depth", "rump_depth", "chest_width", "waist_width",
              "rump_width", "arch", "hump", "withers"),
    "neck": ("length", "pitch", "depth", "width", "arch"),
    "head": ("length", "depth", "width", "muzzle_length", "muzzle_depth", "muzzle_width", "pitch", "taper", "curl"),
    "ear": ("length", "width", "splay", "roundness"),
    "tail": ("length", "root", "middle", "tip"),
    "fore": ("forearm", "cannon", "wrist", "fetlock", "paw_length", "paw_width"),
    "hind": ("thigh", "shin", "knee", "hock", "crouch"),
}  # fmt: skip
"""Lengths are in hundredths of the height at the withers, and angles in degrees.

The trunk's length is from the hip to the elbow, and its depths are from the back to the belly. Every other depth, width
and thickness is a radius, as is the paw's length. The wrist, knee and hock are heights, as shares of the leg's.
"""

type Proportions = dict[str, np.ndarray]
"""For each measure, such as "neck_length", its value (N,) in each individual."""


@dataclass(frozen=True)
class Species:
    """A typical adult. Each part has the numbers that `MEASURES` names."""

    height: float  # metres at the withers
    trunk: tuple[float, ...]
    neck: tuple[float, ...]
    head: tuple[float, ...]
    ear: tuple[float, ...]
    tail: tuple[float, ...]
    fore: tuple[float, ...]
    hind: tuple[float, ...]


# fmt: off
SPECIES = {
    "cat": Species(
        height=0.25, trunk=(88, 104, 44, 42, 38, 16, 17, 15, 3, 0, 0), neck=(22, 28, 13, 12, 0),
        head=(27, 14, 15, 7, 8.2, 7.5, 10, 0.7, 0), ear=(15, 6.5, 22, 0.2),
        tail=(95, 4.2, 4, 3.6), fore=(7.5, 4.8, 0.27, 8, 7.5, 5.8), hind=(17, 10, 0.78, 0.45, 15),
    ),
    "lion": Species(
        height=1.05, trunk=(82, 97, 46, 40, 36, 16, 16, 14, 0, 0, 2), neck=(24, 18, 16, 13, 0),
        head=(26, 14, 13, 13, 9, 7.5, 15, 0.85, 0), ear=(8, 4.5, 35, 0.9),
        tail=(80, 3, 2, 2.8), fore=(8.5, 5.2, 0.3, 8, 8, 6.5), hind=(16, 10, 0.78, 0.44, 12),
    ),
    "dog": Species(
        height=0.57, trunk=(72, 97, 45, 33, 32, 15, 13, 12.5, 0, 0, 0), neck=(26, 40, 12, 10.5, 0),
        head=(23, 11.5, 11, 14, 7.2, 6, 15, 0.8, 0), ear=(14, 5.5, 35, 0.5),
        tail=(55, 3.8, 3.4, 1.8), fore=(6, 3.6, 0.33, 8, 6.3, 4.6), hind=(14, 8.5, 0.8, 0.42, 13),
    ),
    "fox": Species(
        height=0.38, trunk=(82, 100, 41, 34, 33, 15, 14, 14, 1, 0, 0), neck=(27, 28, 13, 11, 0),
        head=(25, 12, 13, 14.5, 6.3, 5.8, 14, 0.55, 0), ear=(20, 7.5, 24, 0.15),
        tail=(82, 6, 11, 6), fore=(5.4, 3.1, 0.32, 7, 5.8, 4), hind=(14, 8, 0.8, 0.46, 14),
    ),
    "wolf": Species(
        height=0.78, trunk=(72, 96, 43, 33, 32, 15, 13, 13, 0, 0, 2), neck=(25, 25, 15, 12.5, 0),
        head=(23, 12, 12, 14.5, 7, 5.8, 14, 0.72, 0), ear=(12.5, 5, 22, 0.3),
        tail=(56, 5, 7, 4), fore=(5.8, 3.5, 0.32, 8, 6.6, 4.8), hind=(14, 8, 0.8, 0.43, 13),
    ),
    "horse": Species(
        height=1.55, trunk=(66, 99, 44, 39, 37, 17, 19, 17, -3, 0, 1), neck=(44, 45, 12, 7, 2.5),
        head=(20, 10, 7, 19, 6, 4.6, 48, 0.85, 0), ear=(9.5, 2.7, 18, 0.3),
        tail=(58, 3, 4.5, 2.5), fore=(5.6, 2.4, 0.52, 10, 4.4, 3.6), hind=(16, 7.5, 0.9, 0.58, 8),
    ),
    "zebra": Species(
        height=1.3, trunk=(70, 101, 47, 45, 40, 18, 21, 18, -2, 0, 0), neck=(38, 42, 14, 7.5, 2),
        head=(21, 11, 7.5, 19, 6.5, 4.8, 48, 0.85, 0), ear=(13, 4, 18, 0.6),
        tail=(52, 2.2, 2, 3), fore=(5.8, 2.5, 0.52, 9, 4.2, 3.5), hind=(17, 8, 0.9, 0.58, 8),
    ),
    "donkey": Species(
        height=1.1, trunk=(70, 102, 46, 46, 38, 17, 21, 16, -1, 0, 0), neck=(33, 32, 13, 7.5, 0),
        head=(24, 12, 8.5, 21, 7.2, 5.4, 45, 0.85, 0), ear=(22, 4.2, 22, 0.4),
        tail=(50, 2.2, 2, 3), fore=(5.4, 2.6, 0.52, 9, 4, 3.3), hind=(15, 7, 0.9, 0.58, 8),
    ),
    "cow": Species(
        height=1.4, trunk=(80, 101, 55, 55, 44, 19, 25, 19, 0, 0, 1), neck=(26, 14, 16, 9.5, 0),
        head=(21, 11.5, 9, 16, 7.2, 6.2, 42, 0.9, 0), ear=(13, 4.2, 78, 0.6),
        tail=(68, 2.2, 1.5, 2.6), fore=(6.6, 3.2, 0.56, 8, 5, 4.2), hind=(16, 8, 0.92, 0.6, 7),
    ),
    "sheep": Species(
        height=0.72, trunk=(76, 101, 54, 54, 48, 23, 26, 23, 1, 0, 0), neck=(26, 36, 15, 13, 0),
        head=(21, 11, 9, 14, 6.4, 5, 35, 0.75, 0), ear=(14, 3.8, 78, 0.5),
        tail=(24, 4, 3.8, 2.5), fore=(6, 2.7, 0.58, 8, 4.2, 3.3), hind=(17, 8, 0.92, 0.62, 8),
    ),
    "goat": Species(
        height=0.72, trunk=(70, 101, 44, 45, 35, 15, 19, 14, 0, 0, 1), neck=(32, 48, 10.5, 7.5, 0),
        head=(19, 10, 8, 13, 5.6, 4.4, 32, 0.72, 0), ear=(16, 4, 62, 0.45),
        tail=(16, 2.8, 2.8, 1.3), fore=(5.2, 2.6, 0.52, 8, 4, 3.2), hind=(13.5, 7, 0.87, 0.55, 9),
    ),
    "pig": Species(
        height=0.75, trunk=(98, 103, 66, 66, 57, 26, 28, 25, 4, 0, 0), neck=(20, 2, 24, 20, 0),
        head=(30, 19, 16, 17, 10, 9, 24, 0.72, 0), ear=(19, 8, 45, 0.3),
        tail=(26, 1.9, 1.5, 1), fore=(9, 4.6, 0.55, 8, 5.6, 4.6), hind=(22, 11, 0.92, 0.58, 8),
    ),
    "deer": Species(
        height=1.0, trunk=(66, 105, 39, 35, 34, 13, 15, 13, 1, 0, 0), neck=(38, 55, 8.5, 6.3, -2),
        head=(17, 8.3, 7, 13, 4.6, 3.7, 22, 0.68, 0), ear=(16, 4.6, 45, 0.45),
        tail=(19, 2.8, 3.6, 1.8), fore=(4.3, 1.8, 0.55, 9, 3.3, 2.4), hind=(14, 7, 0.86, 0.6, 11),
    ),
    "bear": Species(
        height=1.05, trunk=(80, 98, 56, 56, 48, 24, 26, 24, 2, 0, 5), neck=(24, 6, 20, 17, 0),
        head=(27, 15, 15, 14, 7.8, 7, 22, 0.78, 0), ear=(9, 5, 35, 0.95),
        tail=(10, 3.5, 3.2, 2), fore=(12, 8, 0.3, 13, 12, 8.5), hind=(21, 14, 0.8, 0.28, 5),
    ),
    "camel": Species(
        height=1.85, trunk=(60, 97, 42, 35, 29, 15, 17, 13, 2, 17, 0), neck=(52, 36, 8, 5.8, -11),
        head=(14, 7.2, 6, 14, 5, 4, 5, 0.85, 0), ear=(5.5, 2, 45, 0.5),
        tail=(30, 1.9, 1.7, 1.5), fore=(5, 2.2, 0.54, 7, 5.4, 4.8), hind=(11, 6, 0.86, 0.56, 8),
    ),
    "alpaca": Species(
        height=0.9, trunk=(68, 101, 45, 39, 38, 18, 19, 17, 1, 0, 0), neck=(58, 70, 9.5, 8.5, -3),
        head=(18, 10, 9, 10, 5.4, 4.5, 10, 0.78, 0), ear=(13, 3, 18, 0.3),
        tail=(22, 4, 5, 3), fore=(6.6, 3.6, 0.52, 7, 4.8, 3.6), hind=(15, 8.5, 0.87, 0.55, 8),
    ),
    "giraffe": Species(
        height=3.1, trunk=(42, 89, 35, 28, 25, 11, 12, 10.5, 0, 0, 0), neck=(72, 58, 6, 4, 0),
        head=(12, 6, 4.8, 11, 3.2, 2.5, 22, 0.68, 0), ear=(7, 2.1, 65, 0.4),
        tail=(36, 1.2, 0.8, 1.6), fore=(3.7, 1.7, 0.56, 7, 3, 2.5), hind=(10, 4.8, 0.92, 0.6, 5),
    ),
    "elephant": Species(
        height=2.9, trunk=(66, 96, 56, 58, 50, 23, 28, 23, 4, 0, 0), neck=(17, 18, 20, 16, 0),
        head=(32, 20, 16, 68, 8.5, 8, 35, 0.4, 62), ear=(30, 18, 85, 0.85),
        tail=(46, 2.2, 1.3, 1.6), fore=(10, 7.3, 0.36, 12, 9, 8.4), hind=(18, 11.5, 0.85, 0.38, 3),
    ),
}
BREEDS = {
    "dachshund": Species(
        height=0.22, trunk=(128, 98, 66, 52, 48, 25, 22, 21, 0, 0, 0), neck=(40, 42, 18, 16, 0),
        head=(35, 17, 16, 28, 9.5, 8, 16, 0.68, 0), ear=(24, 10, 65, 0.8),
        tail=(80, 5.5, 4.2, 2), fore=(10, 6.8, 0.42, 11, 11, 7.8), hind=(22, 13, 0.8, 0.45, 14),
    ),
    "greyhound": Species(
        height=0.72, trunk=(70, 97, 42, 21, 26, 11.5, 8.5, 10.5, 4, 0, 0), neck=(34, 48, 8.5, 6.8, 0),
        head=(18, 7.8, 7, 16, 4.4, 3.6, 15, 0.65, 0), ear=(9, 3.5, 50, 0.3),
        tail=(62, 2, 1.4, 0.9), fore=(4.6, 2.4, 0.28, 7, 5, 3.3), hind=(14, 7.5, 0.78, 0.38, 15),
    ),
    "spitz": Species(
        height=0.45, trunk=(70, 99, 48, 40, 37, 18, 16.5, 15.5, 0, 0, 0), neck=(25, 48, 17, 15, 0),
        head=(25, 13.5, 14, 12, 7.2, 6.5, 10, 0.66, 0), ear=(13, 6, 20, 0.2),
        tail=(55, 6, 9, 5.5), fore=(7, 4.2, 0.32, 8, 6.4, 5), hind=(15.5, 9.5, 0.8, 0.42, 10),
    ),
    "bulldog": Species(
        height=0.36, trunk=(76, 101, 57, 44, 40, 28, 22, 19, 1, 0, 0), neck=(20, 32, 20, 19, 0),
        head=(33, 18, 19, 7, 12, 12, 5, 0.92, 0), ear=(14, 7, 38, 0.7),
        tail=(16, 4, 3.2, 1.8), fore=(10, 6.2, 0.36, 10, 9, 7.2), hind=(18, 11, 0.8, 0.42, 9),
    ),
}
# fmt: on
"""Dogs that are too unlike the typical one for chance to reach them."""

_NAMES = [f"{part}_{measure}" for part, measures in MEASURES.items() for measure in measures]
_ADDED = {
    "trunk_arch": 1,
    "trunk_hump": 0.5,
    "trunk_withers": 0.7,
    "neck_pitch": 5,
    "neck_arch": 0.7,
    "head_pitch": 4,
    "head_curl": 1.5,
    "ear_splay": 7,
    "ear_roundness": 0.12,
}
"""The sigmas of the measures that vary by an amount. The others vary by a factor."""
_SIGMA = 0.05  # of a measure's logarithm, unless it is below
_SIGMAS = {
    "trunk_croup": 0.015,
    "trunk_chest_depth": 0.03,
    "trunk_waist_depth": 0.03,
    "trunk_rump_depth": 0.03,
    "trunk_chest_width": 0.03,
    "trunk_waist_width": 0.03,
    "trunk_rump_width": 0.03,
    "hind_knee": 0.015,
    "head_muzzle_length": 0.1,
    "neck_length": 0.09,
    "ear_length": 0.12,
    "tail_length": 0.14,
    "tail_middle": 0.12,
    "tail_tip": 0.15,
    "hind_crouch": 0.15,
}
_TRAITS = {
    "fat": {
        "trunk_.*width": 0.09,
        "trunk_waist": 0.025,
        "trunk_.*depth": 0.03,
        "neck_(depth|width)": 0.06,
        "hind_(thigh|shin)": 0.03,
    },
    "young": {
        "head_(length|depth|width)": 0.09,
        "head_muzzle_(depth|width)": 0.09,
        "ear_(length|width)": 0.08,
        "fore_paw": 0.04,
        "neck_(depth|width)": 0.03,
    },
    "shaggy": {
        "neck_(depth|width)": 0.07,
        "trunk_.*(depth|width)": 0.02,
        "tail_(root|middle|tip)": 0.14,
        "head_width": 0.03,
    },
    "stocky": {"fore_(forearm|cannon|paw)": 0.11, "fore_fetlock": 0.06, "hind_shin": 0.08, "trunk_.*width": 0.02},
    "short-legged": {
        "trunk_(length|.*depth|.*width)|(neck|head|ear|tail)_(length|depth|width)|head_muzzle|hind_thigh": 0.05
    },
    "big-eared": {"ear_(length|width)": 0.12},
}
"""Measures that vary together: the sigma of the logarithm of those whose names start with each pattern."""
_MOST_SIGMAS = 2.2
DEVIATES = len(_NAMES) + len(_TRAITS)
"""How many standard normal numbers make an individual."""

_LOADINGS = np.array(
    [
        [sum(sigma for pattern, sigma in trait.items() if re.match(pattern, name)) for name in _NAMES]
        for trait in _TRAITS.values()
    ]
)


def typical(kind: Species) -> np.ndarray:
    """A kind's measures in one row."""
    return np.concatenate([getattr(kind, part) for part in MEASURES]).astype(float)


def vary(rows: np.ndarray, deviates: np.ndarray, spread: np.ndarray | float = 1.0) -> Proportions:
    """Individuals, from typical measures (N, M), standard normal numbers (N, DEVIATES) and a spread (N, 1)."""
    own, traits = np.split(spread * deviates.clip(-_MOST_SIGMAS, _MOST_SIGMAS), [len(_NAMES)], 1)
    factors = np.exp(traits @ _LOADINGS + own * [_SIGMAS.get(name, _SIGMA) for name in _NAMES])
    return {
        name: row + _ADDED[name] * deviate if name in _ADDED else row * factor
        for name, row, deviate, factor in zip(_NAMES, rows.T, own.T, factors.T, strict=True)
    }
