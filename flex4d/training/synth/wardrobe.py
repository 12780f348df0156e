"""What a synthetic person looks like: random choices, and the caption that states them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flex4d.bodies.human import load_body

COLOURS = {
    "black": (20, 20, 22),
    "charcoal": (62, 63, 67),
    "grey": (128, 130, 134),
    "light grey": (188, 190, 194),
    "white": (242, 241, 239),
    "cream": (238, 226, 192),
    "beige": (204, 184, 150),
    "peach": (236, 178, 146),
    "camel": (176, 128, 88),
    "brown": (104, 70, 46),
    "maroon": (104, 26, 38),
    "red": (196, 36, 40),
    "orange": (230, 120, 40),
    "yellow": (234, 204, 56),
    "lime": (150, 208, 60),
    "green": (50, 134, 70),
    "dark green": (26, 70, 48),
    "olive": (104, 108, 62),
    "mint": (156, 218, 188),
    "teal": (36, 144, 150),
    "light blue": (146, 186, 226),
    "blue": (50, 96, 190),
    "slate blue": (78, 102, 136),
    "navy": (30, 38, 80),
    "purple": (108, 56, 152),
    "lilac": (180, 152, 212),
    "magenta": (206, 48, 134),
    "pink": (236, 154, 184),
}
_ANY_COLOUR = dict.fromkeys(COLOURS, 1.0) | {"black": 8, "white": 6, "charcoal": 3, "grey": 2, "navy": 3, "red": 2}
_SOBER = {"black": 6, "charcoal": 3, "navy": 4, "grey": 2, "brown": 1.5, "beige": 1.5, "slate blue": 2, "olive": 1}
_SHIRTING = {"white": 6, "light blue": 2, "black": 1.5, "cream": 1, "light grey": 1}
HAIR_COLOURS = {
    "black": (22, 20, 21),
    "dark brown": (48, 34, 28),
    "brown": (90, 62, 42),
    "dark blond": (146, 114, 76),
    "blond": (208, 176, 120),
    "red": (146, 64, 34),
    "grey": (140, 138, 138),
    "white": (216, 214, 208),
    "pink": (214, 96, 150),
    "blue": (56, 92, 180),
}
_HAIR_WEIGHTS = dict(zip(HAIR_COLOURS, (5, 4, 3, 1.5, 2, 1, 1, 0.5, 0.2, 0.2), strict=True))
SKIN_TONES = {
    "pale": (240, 208, 190),
    "light": (226, 180, 152),
    "tan": (196, 146, 110),
    "brown": (146, 98, 70),
    "dark": (88, 58, 44),
    "green": (110, 156, 92),
    "blue": (116, 146, 190),
}
_NATURAL_SKIN = dict.fromkeys(("pale", "light", "tan", "brown", "dark"), 1.0)
_PATTERNS = {"striped": 1.2, "checked": 1, "dotted": 0.4, "patterned": 1.2, "floral": 0.7, "camouflage": 0.3}
# Where each garment ends, least and most: sleeves in metres from the middle in a T-pose, hems as heights.
_SLEEVES = {"sleeveless": (0.1, 0.17), "short-sleeved": (0.26, 0.44), "long-sleeved": (0.58, 0.68)}
_HEMS = {"short": (0.56, 0.74), "knee-length": (0.38, 0.54), "long": (0.1, 0.3)}
_LONG = {"long-sleeved": 1.0}
_SHORT = {"sleeveless": 0.6, "short-sleeved": 3, "long-sleeved": 0.7}
_NONE = {"sleeveless": 1.0}
_ANY = {"sleeveless": 1.5, "short-sleeved": 1.5, "long-sleeved": 1}
_CASUAL = {"trousers": 6, "shorts": 2, "leggings": 0.8, "skirt": 2}
_SMART = {"trousers": 6, "skirt": 1.5}
_TROUSERS = {"trousers": 1.0}


class Top(NamedTuple):
    """A kind of top. Pairs are the least and most, in metres on the template."""

    odds: tuple[float, float]  # on a man and on a woman
    sleeves: dict[str, float]
    hem: tuple[float, float]
    loose: float  # probability
    trim: dict[str, float]  # the probability of each of `trim.TRIMS`
    bottoms: dict[str, float] = _CASUAL
    matching: float = 0.12  # the probability that the bottom is of the same cloth
    neckline: tuple[float, float] = (0, 0.03)  # how far it dips in front
    leather: float = 0.02  # probability
    layered: bool = False  # worn over another top


_SPORTY = {"side_stripes": 0.6, "panels": 0.5, "yoke": 0.3, "contrast_sleeves": 0.25, "chest_band": 0.25, "logo": 0.6}
_PRINTED = {"front_print": 0.4, "back_print": 0.06, "logo": 0.2, "contrast_sleeves": 0.08, "ribbing": 0.15}
_OUTER = {"collar": 0.6, "pockets": 0.6, "yoke": 0.12, "contrast_sleeves": 0.1, "ribbing": 0.25, "logo": 0.15}
TOPS = {
    "T-shirt": Top((4, 3), _SHORT, (0.82, 1), 0.4, _PRINTED, neckline=(0, 0.07)),
    "shirt": Top(
        (2.5, 1.5),
        {"short-sleeved": 1, "long-sleeved": 2},
        (0.82, 1.02),
        0.35,
        {"buttons": 1, "collar": 1, "pockets": 0.4, "tie": 0.25},
    ),
    "jersey": Top(
        (1.2, 0.7), _SHORT, (0.82, 0.98), 0.4, _SPORTY | {"front_print": 0.5, "back_print": 0.4}, matching=0.4
    ),
    "sweater": Top((1.5, 1.5), _LONG, (0.84, 0.98), 0.5, _PRINTED | {"front_print": 0.15, "ribbing": 0.8, "yoke": 0.1}),
    "hoodie": Top(
        (1.3, 1), _LONG, (0.8, 0.92), 0.8, _PRINTED | {"pouch": 0.7, "zip": 0.35, "cords": 0.8}, matching=0.25
    ),
    "jacket": Top((2.5, 2), _LONG, (0.8, 0.98), 0.7, _OUTER | {"opening": 0.65, "zip": 0.7}, leather=0.3, layered=True),
    "blazer": Top(
        (3, 1.2),
        _LONG,
        (0.78, 0.86),
        0.7,
        {"lapels": 1, "tie": 0.65, "collar": 1, "pockets": 0.4, "shirt_cuffs": 0.6},
        _SMART,
        matching=0.75,
        layered=True,
    ),
    "cardigan": Top(
        (0.4, 1), _LONG, (0.78, 0.96), 0.6, {"opening": 0.85, "buttons": 0.6, "ribbing": 0.5}, layered=True
    ),
    "waistcoat": Top(
        (0.6, 0.3),
        _NONE,
        (0.88, 0.98),
        0.2,
        {"opening": 1, "buttons": 0.7, "tie": 0.3, "pockets": 0.4},
        _SMART,
        matching=0.5,
        layered=True,
    ),
    "coat": Top(
        (1.2, 1.2),
        _LONG,
        (0.8, 0.85),
        0.7,
        {"opening": 0.5, "lapels": 0.4, "buttons": 0.8, "collar": 0.7, "pockets": 0.4, "sash": 0.2},
        {"trousers": 5, "leggings": 1},
        leather=0.1,
        layered=True,
    ),
    "racing jacket": Top(
        (1.3, 0.8),
        _LONG,
        (0.9, 1),
        0.3,
        _SPORTY | {"zip": 0.9, "collar": 0.7, "ribbing": 0.3, "back_print": 0.15},
        _TROUSERS,
        matching=0.8,
        leather=0.6,
    ),
    "jumpsuit": Top(
        (0.7, 0.7),
        _LONG | {"short-sleeved": 0.3},
        (0.9, 0.95),
        0.3,
        _OUTER | {"zip": 0.7, "panels": 0.4, "side_stripes": 0.3, "sash": 0.4},
        _TROUSERS,
        matching=1,
        leather=0.25,
    ),
    "tank top": Top((0.6, 1.2), _NONE, (0.86, 1.02), 0.15, {"front_print": 0.2, "logo": 0.2}, neckline=(0.05, 0.13)),
    "crop top": Top(
        (0.05, 1.3), _ANY, (1.06, 1.19), 0, {"logo": 0.2, "ribbing": 0.3}, matching=0.4, neckline=(0.03, 0.14)
    ),
    "dress": Top(
        (0.1, 5), _ANY, (0.8, 0.85), 0.15, {"sash": 0.3, "buttons": 0.1, "yoke": 0.08}, {}, neckline=(0.02, 0.15)
    ),
    "swimsuit": Top((0, 0.4), _NONE, (0.9, 0.95), 0, {"side_stripes": 0.2}, {"briefs": 1}, 1, (0.08, 0.15)),
    "bikini top": Top((0, 0.4), _NONE, (1.18, 1.2), 0, {}, {"briefs": 3, "shorts": 1}, 0.8, (0.13, 0.17)),
    "no top": Top((0.9, 0), _NONE, (2, 2), 0, {}, {"shorts": 3, "trousers": 2, "briefs": 1}),
}
_GROWN_UP = ("crop top", "swimsuit", "bikini top", "no top")
_HAIR_STYLES = {  # the odds on a man and on a woman, and the caption
    "no": (0.6, 0.05, "a bald head"),
    "balding": (0.8, 0, "balding {} hair"),
    "cropped": (1.5, 0.15, "cropped {} hair"),
    "short": (5, 0.8, "short {} hair"),
    "curly": (0.7, 0.8, "curly {} hair"),
    "afro": (0.3, 0.4, "{} hair in an afro"),
    "bob": (0.3, 1.3, "{} hair in a bob"),
    "shoulder-length": (0.4, 2, "shoulder-length {} hair"),
    "long": (0.25, 4, "long {} hair"),
    "ponytail": (0.15, 1.8, "{} hair in a ponytail"),
    "bun": (0.1, 1.1, "{} hair in a bun"),
}
_HEADWEAR = {"cap": 3, "hat": 1.5, "beanie": 2, "helmet": 1.5, "visored helmet": 2, "headscarf": 1.5, "headset": 1.5}
_FOOTWEAR = {"trainers": 5, "shoes": 3, "boots": 2, "sandals": 0.8, "socks": 0.3}
_ACCESSORIES = {None: 20, "apron": 0.8, "dungarees": 0.6, "scarf": 1, "lanyard": 0.8, "shoulder strap": 0.6}


@dataclass(frozen=True)
class Cloth:
    colour: str
    pattern: str  # plain, or one of _PATTERNS
    second: str  # the pattern's colour
    leather: bool = False

    def __str__(self) -> str:
        colours = self.colour if self.pattern == "plain" else f"{self.colour} and {self.second} {self.pattern}"
        return colours + " leather" * self.leather


@dataclass(frozen=True)
class Look:
    person: int  # which of the body's sample people
    figure: str  # adult, child or cartoon
    stylised: bool  # drawn as a game character: flat colours and large eyes
    skin: str
    hair: str  # one of _HAIR_STYLES
    hair_colour: str
    beard: str | None  # stubble, a moustache, a goatee or a beard
    make_up: bool
    glasses: str | None  # glasses or sunglasses
    hat: Cloth | None
    headwear: str  # what kind the hat is, if there is one
    top: str  # one of TOPS
    top_cloth: Cloth
    under_cloth: Cloth  # what shows under a layered top
    sleeves: str
    sleeve_end: float
    loose: bool
    bottom: str | None  # trousers, shorts, briefs, leggings or skirt
    bottom_cloth: Cloth
    length: str  # of the skirt, dress or coat
    hem: float
    shoes: Cloth | None
    footwear: str  # what kind the shoes are, if there are any
    gloves: Cloth | None
    accessory: str | None
    accessory_cloth: Cloth
    prop: str | None  # ball, bag, stick, box or backpack
    prop_cloth: Cloth

    @property
    def has_skirt(self) -> bool:
        return self.top in ("coat", "dress") or self.bottom == "skirt"

    @property
    def caption(self) -> str:
        gender, age, muscle, weight, _ = load_body().people_traits[self.person]
        build = "heavy" if weight > 0.72 else "muscular" if muscle > 0.72 else "slim" if weight < 0.3 else ""
        years = "young" if age < 0.7 else "elderly" if age > 0.92 else ""
        noun = (("man", "woman"), ("boy", "girl"))[self.figure == "child"][int(gender > 0.5)]
        kind = {"adult": (build, years), "child": (), "cartoon": (build, "cartoon")}[self.figure]
        who = _with_article(*kind, noun).capitalize()
        carried = f", and {_with_article(self.prop_cloth, self.prop)}" if self.prop else ""
        return f"{who} in {_listed(self._worn())}, with {_listed(self._features())}{carried}."

    def _worn(self) -> list[str]:
        length = self.length if self.top in ("coat", "dress") else ""
        sleeves = self.sleeves if len(TOPS[self.top].sleeves) > 1 else ""
        top = _with_article("loose" * self.loose, length, sleeves, self.top_cloth, self.top)
        worn = [self.top if self.top == "no top" else top]
        if self.bottom == "skirt":
            worn.append(_with_article(self.length, self.bottom_cloth, "skirt"))
        elif self.bottom and self.top not in ("jumpsuit", "swimsuit"):
            worn.append(f"{self.bottom_cloth} {self.bottom}")
        if self.accessory == "dungarees":
            worn.append("a bib and braces")
        elif self.accessory:
            worn.append(_with_article(self.accessory_cloth, self.accessory))
        worn += [_with_article(self.hat, self.headwear)] if self.hat else []
        worn += [f"{self.gloves} gloves"] if self.gloves else []
        return [*worn, f"{self.shoes} {self.footwear}" if self.shoes else "no shoes"]

    def _features(self) -> list[str]:
        features = [f"{self.skin} skin"]
        if not (self.hat and self.headwear in ("headscarf", "visored helmet")):
            features.append(_HAIR_STYLES[self.hair][2].format(self.hair_colour))
        if not (self.hat and self.headwear == "visored helmet"):
            features += [feature for feature in (self.beard, self.glasses) if feature]
        return features


def pick[T](rng: np.random.Generator, weights: Mapping[T, float]) -> T:
    """One of the keys, in proportion to its weight."""
    totals = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))]


def random_cloth(
    rng: np.random.Generator, patterned: float = 0, usual: Mapping[str, float] = _ANY_COLOUR, leather: float = 0
) -> Cloth:
    """Most often of a `usual` colour. `patterned` and `leather` are probabilities."""
    is_leather = rng.random() < leather
    colour = pick(rng, ({"black": 4, "brown": 1} if is_leather else usual) if rng.random() < 0.6 else _ANY_COLOUR)
    pattern = pick(rng, _PATTERNS) if rng.random() < patterned and not is_leather else "plain"
    return Cloth(colour, pattern, pick(rng, _ANY_COLOUR | {colour: 0}), is_leather)


def random_look(rng: np.random.Generator) -> Look:
    traits = load_body().people_traits
    person = int(rng.integers(len(traits)))
    woman = int(traits[person, 0] > 0.5)
    figure = pick(rng, {"adult": 8, "child": 0.9, "cartoon": 1.1})
    stylised = rng.random() < (0.8 if figure == "cartoon" else 0.03)
    is_child = figure == "child"
    top = pick(rng, {name: kind.odds[woman] for name, kind in TOPS.items() if not (is_child and name in _GROWN_UP)})
    kind = TOPS[top]
    formal = top in ("blazer", "waistcoat", "coat")
    patterned = 0.5 if top == "dress" else 0.12 if kind.layered or kind.matching > 0.7 else 0.3
    top_cloth = random_cloth(rng, patterned, _SOBER if formal else _ANY_COLOUR, kind.leather)
    sleeves = pick(rng, kind.sleeves)
    bottoms = {
        name: odds * (1 if woman or name not in ("skirt", "leggings") else 0.05) for name, odds in kind.bottoms.items()
    }
    bottom = pick(rng, bottoms) if bottoms else None
    bottom_cloth = random_cloth(rng, 0.35, leather=0.05) if bottom == "skirt" else random_cloth(rng, 0.1, _SOBER, 0.03)
    length = pick(rng, {"short": 2, "knee-length": 2, "long": 1.2})
    racing = top == "racing jacket"
    bathing = bottom == "briefs" or top == "no top"
    beards = {None: 5, "stubble": 2, "a moustache": 0.5, "a goatee": 0.5, "a beard": 1.5}
    accessory = None if bathing else pick(rng, _ACCESSORIES)
    return Look(
        person=person,
        figure=figure,
        stylised=stylised,
        skin=pick(rng, dict.fromkeys(SKIN_TONES, 1.0) if stylised else _NATURAL_SKIN),
        hair=pick(rng, {name: style[:2][woman] for name, style in _HAIR_STYLES.items()}),
        hair_colour=pick(rng, dict.fromkeys(HAIR_COLOURS, 1.0) if stylised else _HAIR_WEIGHTS),
        beard=None if woman or is_child else pick(rng, beards),
        make_up=rng.random() < 0.5 * woman and not is_child,
        glasses=pick(rng, {None: 17, "glasses": 2.2, "sunglasses": 0.8}),
        hat=random_cloth(rng, 0.15) if rng.random() < (0.45 if racing else 0.15) else None,
        headwear=pick(rng, _HEADWEAR | {"visored helmet": 30} if racing else _HEADWEAR),
        top=top,
        top_cloth=top_cloth,
        under_cloth=random_cloth(rng, 0.2, _SHIRTING),
        sleeves=sleeves,
        sleeve_end=rng.uniform(*_SLEEVES[sleeves]),
        loose=rng.random() < kind.loose,
        bottom=bottom,
        bottom_cloth=top_cloth if rng.random() < kind.matching else bottom_cloth,
        length=length,
        hem=rng.uniform(*_HEMS[length]),
        shoes=random_cloth(rng, usual={"black": 5, "white": 3, "brown": 2})
        if rng.random() > 0.06 + 0.6 * bathing
        else None,
        footwear=pick(rng, _FOOTWEAR | {"high heels": 2.5 * woman, "shoes": 3 + 12 * formal, "boots": 2 + 12 * racing}),
        gloves=random_cloth(rng, leather=0.6) if rng.random() < (0.5 if racing else 0.04) else None,
        accessory=None if accessory == "dungarees" and bottom not in ("trousers", "shorts") else accessory,
        accessory_cloth=random_cloth(rng, 0.25),
        prop=pick(rng, {None: 26, "ball": 2, "bag": 1, "stick": 0.6, "box": 0.6, "backpack": 0.8}),
        prop_cloth=random_cloth(rng, 0.4),
    )


def _with_article(*words: object) -> str:
    text = " ".join(str(word) for word in words if word)
    return f"{'an' if text[0] in 'aeiou' else 'a'} {text}"


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
