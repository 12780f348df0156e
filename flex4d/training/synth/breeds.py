"""The colours, markings and fur that each species comes in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flex4d.training.synth.paint import shade_of

COLOURS = {
    "black": (27, 25, 26),
    "charcoal": (62, 60, 62),
    "grey": (122, 119, 116),
    "silver": (178, 176, 172),
    "white": (236, 233, 226),
    "cream": (222, 203, 168),
    "sandy": (194, 164, 120),
    "golden": (204, 152, 84),
    "ginger": (204, 122, 54),
    "red": (160, 82, 40),
    "tan": (168, 120, 74),
    "taupe": (134, 115, 92),
    "brown": (108, 70, 44),
    "chocolate": (66, 44, 34),
    "pink": (224, 170, 156),
}
_STYLISED_PROBABILITY = 0.2
_BORROWED_PROBABILITY = 0.06  # of wearing another species' coat


class Variety(NamedTuple):
    """One of the colours is the ground. Each of the markings appears with its probability."""

    weight: float
    colours: str
    markings: dict[str, float]


class Kind(NamedTuple):
    weight: float  # how often it is drawn
    face: str  # "feline", "canine", "ursine", "grazer" or "pig"
    feet: str  # "toes", "hoof", "cloven" or "pad"
    fur: tuple[float, float]  # the least and the most, from sleek, 0, to shaggy, 1
    features: dict[str, float]  # with their probabilities
    varieties: tuple[Variety, ...]


def _variety(weight: float, colours: str, **markings: float) -> Variety:
    return Variety(weight, colours, markings)


_CATS = (
    _variety(5, "taupe taupe grey silver ginger ginger sandy", tabby=1, countershading=0.7, bib=0.35, socks=0.35),
    _variety(1, "taupe golden silver", spots=1, countershading=0.8),
    _variety(3, "black black charcoal grey white cream ginger", bib=0.4, socks=0.4, blaze=0.25),
    _variety(2, "black ginger grey taupe", piebald=1, calico=0.4, tabby=0.4, blaze=0.5),
    _variety(0.5, "black", calico=1, brindle=0.5),
    _variety(1, "cream white", points=1),
)
_DOGS = (
    _variety(4, "golden cream sandy tan red ginger", countershading=0.5, mask=0.3, bib=0.3, socks=0.2),
    _variety(3, "black black chocolate white white grey brown", bib=0.3, socks=0.2),
    _variety(2, "black black chocolate", tan_points=1, bib=0.3, blaze=0.25, socks=0.25),
    _variety(2, "tan golden red", saddle=1, mask=0.6, bib=0.3, socks=0.3, tail_tip=0.2),
    _variety(2, "black red tan brown", bib=1, socks=1, blaze=0.9, white_neck=0.6, tail_tip=0.7),
    _variety(3, "black tan brown red", piebald=1, blaze=0.6, ticking=0.3),
    _variety(2, "charcoal grey black ginger taupe", underside=1, blaze=0.4, grizzle=0.5),
    _variety(1, "brown taupe tan", brindle=1, mask=0.6, bib=0.6, socks=0.4),
    _variety(0.4, "white", spots=1),
)
_BIG_CATS = (
    _variety(4, "sandy tan golden", countershading=1, tuft=0.8, lion_mane=0.5),
    _variety(2, "ginger ginger white", stripes=1, underside=0.7, countershading=1),
    _variety(2, "golden sandy silver", rosettes=1, countershading=1),
    _variety(1, "golden sandy", spots=1, countershading=1),
    _variety(0.6, "black"),
)
_FOXES = (
    _variety(5, "ginger ginger red golden", cheeks=1, bib=1, stockings=0.85, tail_tip=0.8, dark_ears=0.6),
    _variety(2, "white sandy grey charcoal", countershading=0.8, grizzle=0.5, tail_tip=0.3),
)
_WOLVES = (
    _variety(4, "grey taupe sandy charcoal", underside=0.6, countershading=1, cheeks=1, grizzle=0.9, saddle=0.3),
    _variety(1, "white black cream"),
)
_HORSES = (
    _variety(4, "brown red chocolate sandy", stockings=1, dark_mane=1, socks=0.35, blaze=0.4),
    _variety(4, "red tan golden black chocolate", socks=0.5, blaze=0.6, pale_mane=0.25),
    _variety(2, "white silver grey", dapples=0.5, mask=0.5, stockings=0.3, dark_mane=0.3, spots=0.15),
    _variety(1.5, "brown black red", piebald=1, socks=0.8, blaze=0.6),
)
_CATTLE = (
    _variety(4, "black black red brown", piebald=1, socks=0.7, blaze=0.7),
    _variety(4, "black red brown tan cream sandy grey", muzzle_ring=0.5, countershading=0.4, white_face=0.25),
)
_DONKEYS = (_variety(1, "grey taupe chocolate", countershading=0.9, muzzle_ring=1, dorsal_stripe=0.6, dark_mane=0.7),)
_ZEBRAS = (_variety(1, "white white cream", stripes=1, mask=1),)
_SHEEP = (_variety(1, "cream cream white white sandy taupe chocolate", points=0.4, white_face=0.3),)
_GOATS = (_variety(1, "white brown black tan grey", piebald=0.35, stockings=0.3, blaze=0.3, dorsal_stripe=0.2),)
_PIGS = (_variety(1, "pink pink pink charcoal taupe red", piebald=0.15, white_neck=0.1),)
_DEER = (_variety(1, "tan brown red taupe", countershading=0.9, rump=0.7, dapples=0.25, muzzle_ring=0.5),)
_BEARS = (_variety(1, "brown brown chocolate black black white taupe", muzzle_ring=0.4, grizzle=0.4),)
_CAMELS = (_variety(1, "sandy sandy sandy tan tan taupe brown cream", countershading=0.4, dark_mane=0.3),)
_ALPACAS = (_variety(1, "white cream tan brown black", piebald=0.2, white_face=0.2),)
_GIRAFFES = (_variety(1, "red brown tan", patches=1, dark_mane=0.6),)
_ELEPHANTS = (_variety(1, "grey grey taupe charcoal"),)

KINDS = {
    "dog": Kind(
        23,
        "canine",
        "toes",
        (0, 1),
        {"ruff": 0.3, "brush": 0.4, "feathering": 0.3, "wool": 0.08, "collar": 0.35, "harness": 0.08, "tongue": 0.3},
        _DOGS,
    ),
    "cat": Kind(17, "feline", "toes", (0.15, 0.8), {"ruff": 0.2, "brush": 0.25, "collar": 0.1}, _CATS),
    "fox": Kind(7, "canine", "toes", (0.3, 0.8), {"ruff": 0.6, "brush": 0.8}, _FOXES),
    "wolf": Kind(5, "canine", "toes", (0.4, 0.9), {"ruff": 0.8, "brush": 0.7, "tongue": 0.1}, _WOLVES),
    "horse": Kind(
        9, "grazer", "hoof", (0, 0.15), {"mane": 0.95, "switch": 0.95, "blanket": 0.2, "halter": 0.3}, _HORSES
    ),
    "cow": Kind(7, "grazer", "cloven", (0, 0.35), {"tuft": 0.9, "horns": 0.5, "collar": 0.15}, _CATTLE),
    "camel": Kind(
        6,
        "grazer",
        "pad",
        (0.15, 0.7),
        {"tuft": 0.6, "ruff": 0.3, "mane": 0.3, "blanket": 0.15, "halter": 0.2},
        _CAMELS,
    ),
    "lion": Kind(4, "feline", "toes", (0.1, 0.3), {}, _BIG_CATS),
    "deer": Kind(4, "grazer", "cloven", (0.1, 0.3), {"antlers": 0.5, "ruff": 0.2}, _DEER),
    "bear": Kind(4, "ursine", "toes", (0.5, 1), {"feathering": 0.5}, _BEARS),
    "sheep": Kind(3.5, "grazer", "cloven", (0.4, 1), {"wool": 0.95, "curled_horns": 0.2}, _SHEEP),
    "goat": Kind(2, "grazer", "cloven", (0.1, 0.8), {"swept_horns": 0.75, "beard": 0.6, "feathering": 0.3}, _GOATS),
    "pig": Kind(2, "pig", "cloven", (0, 0.2), {"tusks": 0.15}, _PIGS),
    "donkey": Kind(1.5, "grazer", "hoof", (0.1, 0.5), {"mane": 0.9, "tuft": 0.9, "halter": 0.2}, _DONKEYS),
    "zebra": Kind(1.5, "grazer", "hoof", (0, 0.1), {"mane": 1, "tuft": 0.9}, _ZEBRAS),
    "alpaca": Kind(1.5, "grazer", "pad", (0.5, 1), {"wool": 0.9}, _ALPACAS),
    "giraffe": Kind(1, "grazer", "cloven", (0, 0.1), {"mane": 0.8, "tuft": 1, "ossicones": 1}, _GIRAFFES),
    "elephant": Kind(1, "grazer", "pad", (0, 0.05), {"trunk": 1, "tusks": 0.7, "tuft": 0.5}, _ELEPHANTS),
}


@dataclass(frozen=True)
class Breed:
    """How one animal looks. Its traits are its markings and features."""

    kind: Kind
    colour_name: str
    colour: np.ndarray
    traits: frozenset[str]
    fur: float
    stylised: bool

    def __contains__(self, trait: str) -> bool:
        return trait in self.traits


def _pick[T: (Kind, Variety)](rng: np.random.Generator, choices: list[T]) -> int:
    weights = np.array([choice.weight for choice in choices])
    return int(rng.choice(len(weights), p=weights / weights.sum()))


def random_species(rng: np.random.Generator) -> str:
    return list(KINDS)[_pick(rng, list(KINDS.values()))]


def random_breed(rng: np.random.Generator, species: str) -> Breed:
    kind = KINDS[species]
    varieties = KINDS[random_species(rng) if rng.random() < _BORROWED_PROBABILITY else species].varieties
    variety = varieties[_pick(rng, list(varieties))]
    name = str(rng.choice(variety.colours.split()))
    traits = frozenset(trait for trait, chance in (kind.features | variety.markings).items() if rng.random() < chance)
    stylised = rng.random() < _STYLISED_PROBABILITY
    colour = shade_of(rng, COLOURS[name], 10 if stylised else 4)
    saturation = rng.uniform(0.8, 1.35) if stylised else rng.uniform(0.65, 1.05)
    colour = (colour.mean() + saturation * (colour - colour.mean())).clip(10, 250).astype(np.float32)
    return Breed(kind, name, colour, traits, rng.uniform(*kind.fur), stylised)
