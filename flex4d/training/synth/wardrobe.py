"""What a synthetic person looks like: random choices, and the caption that states them."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from flex4d.bodies.human import load_body

T = TypeVar("T")

COLOURS = {
    "black": (28, 28, 32),
    "white": (236, 234, 230),
    "grey": (128, 130, 134),
    "navy": (34, 44, 84),
    "blue": (62, 104, 176),
    "beige": (208, 188, 152),
    "brown": (104, 70, 46),
    "red": (188, 40, 44),
    "green": (56, 128, 72),
    "olive": (102, 106, 62),
    "yellow": (232, 200, 62),
    "orange": (228, 124, 44),
    "pink": (232, 150, 176),
    "purple": (112, 62, 150),
    "teal": (40, 142, 148),
}
_COLOUR_WEIGHTS = dict.fromkeys(COLOURS, 1.0) | {"black": 4, "white": 3, "grey": 2, "navy": 2, "blue": 2}
HAIR_COLOURS = {
    "black": (26, 22, 22),
    "brown": (78, 52, 36),
    "blond": (200, 166, 106),
    "red": (142, 62, 34),
    "grey": (168, 166, 164),
}
SKIN_TONES = {
    "pale": (240, 206, 186),
    "light": (226, 180, 150),
    "tan": (196, 144, 106),
    "brown": (146, 98, 68),
    "dark": (86, 56, 42),
}
# Where each garment ends, least and most: sleeves in metres from the middle in a T-pose, hems as heights.
_SLEEVES = {"sleeveless": (0.1, 0.17), "short-sleeved": (0.26, 0.42), "long-sleeved": (0.56, 0.68)}
_HEMS = {"short": (0.56, 0.74), "knee-length": (0.38, 0.54), "long": (0.1, 0.3)}


@dataclass(frozen=True)
class Cloth:
    colour: str
    pattern: str  # plain, striped, checked, dotted or patterned
    second: str  # the pattern's colour

    def __str__(self) -> str:
        return self.colour if self.pattern == "plain" else f"{self.colour} and {self.second} {self.pattern}"


@dataclass(frozen=True)
class Look:
    person: int  # which of the body's sample people
    figure: str  # adult, child or cartoon
    skin: str
    hair: str  # no, short, curly, shoulder-length, long, or the tied styles ponytail and bun
    hair_colour: str
    beard: bool
    glasses: bool
    hat: Cloth | None
    top: str  # T-shirt, shirt, sweater, hoodie, crop top, jacket, coat or dress
    top_cloth: Cloth
    under_cloth: Cloth  # what shows in an open jacket or coat
    sleeves: str
    sleeve_end: float
    loose: bool
    bottom: str | None  # trousers, shorts, leggings or skirt
    bottom_cloth: Cloth
    length: str  # of the skirt, dress or coat
    hem: float
    shoes: Cloth | None
    boots: bool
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
        hair = {"no": "a bald head", "ponytail": "{} hair in a ponytail", "bun": "{} hair in a bun"}
        features = [f"{self.skin} skin", hair.get(self.hair, self.hair + " {} hair").format(self.hair_colour)]
        features += ["a beard"] * self.beard + ["glasses"] * self.glasses
        length = self.length if self.top in ("coat", "dress") else ""
        worn = [_with_article("loose" * self.loose, length, self.sleeves, self.top_cloth, self.top)]
        if self.bottom == "skirt":
            worn.append(_with_article(self.length, self.bottom_cloth, "skirt"))
        elif self.bottom:
            worn.append(f"{self.bottom_cloth} {self.bottom}")
        worn += [_with_article(self.hat, "hat")] if self.hat else []
        worn += [f"{self.shoes} {'boots' if self.boots else 'shoes'}" if self.shoes else "no shoes"]
        noun = (("man", "woman"), ("boy", "girl"))[self.figure == "child"][int(gender > 0.5)]
        kind = {"adult": (build, years), "child": (), "cartoon": (build, "cartoon")}[self.figure]
        who = _with_article(*kind, noun).capitalize()
        carried = f", and {_with_article(self.prop_cloth, self.prop)}" if self.prop else ""
        return f"{who} in {_listed(worn)}, with {_listed(features)}{carried}."


def random_look(rng: np.random.Generator) -> Look:
    def pick(weights: dict[T, float]) -> T:
        return list(weights)[rng.choice(len(weights), p=np.array(list(weights.values())) / sum(weights.values()))]

    def cloth(plain: float = 6) -> Cloth:
        colour = pick(_COLOUR_WEIGHTS)
        pattern = pick({"plain": plain, "striped": 1, "checked": 0.7, "dotted": 0.5, "patterned": 1.5})
        return Cloth(colour, pattern, pick(_COLOUR_WEIGHTS | {colour: 0}))

    traits = load_body().people_traits
    person = int(rng.integers(len(traits)))
    woman = float(traits[person, 0] > 0.5)
    figure = pick({"adult": 8, "child": 0.9, "cartoon": 1.1})
    styles = {"no": 0.6 - 0.55 * woman, "short": 6 - 5 * woman, "curly": 1, "long": 0.2 + 4 * woman}
    hair = pick(styles | {"ponytail": 0.1 + 2 * woman, "bun": 0.1 + woman, "shoulder-length": 0.4 + 2 * woman})
    tops = {"T-shirt": 4, "shirt": 2, "sweater": 1.5, "hoodie": 1, "jacket": 2.5, "coat": 1.2}
    top = pick(tops | {"crop top": 0.1 + 1.5 * woman, "dress": 0.2 + 6 * woman})
    sleeves = "long-sleeved"
    if top in ("T-shirt", "shirt", "crop top", "dress"):
        sleeves = pick({"sleeveless": 0.5 + woman, "short-sleeved": 2, "long-sleeved": 2 if top == "shirt" else 0.6})
    skirt = 0 if top == "coat" else 0.1 + 3 * woman
    bottom = None if top == "dress" else pick({"trousers": 6, "shorts": 2, "leggings": 0.5 + woman, "skirt": skirt})
    length = pick({"short": 2, "knee-length": 2, "long": 1.2})
    return Look(
        person=person,
        figure=figure,
        skin=pick(dict.fromkeys(SKIN_TONES, 1.0)),
        hair=hair,
        hair_colour=pick({"black": 4, "brown": 4, "blond": 2, "red": 1, "grey": 1}),
        beard=bool(not woman and figure != "child" and rng.random() < 0.25),
        glasses=rng.random() < 0.12,
        hat=cloth(1e9) if rng.random() < 0.1 else None,
        top=top,
        top_cloth=cloth(3 if top == "dress" else 6),
        under_cloth=cloth(),
        sleeves=sleeves,
        sleeve_end=rng.uniform(*_SLEEVES[sleeves]),
        loose=top != "crop top" and rng.random() < (0.6 if top in ("hoodie", "jacket", "coat") else 0.3),
        bottom=bottom,
        bottom_cloth=cloth(5 if bottom == "skirt" else 20),
        length=length,
        hem=rng.uniform(*_HEMS[length]),
        shoes=cloth(1e9) if rng.random() < 0.88 else None,
        boots=rng.random() < 0.15,
        prop=pick({None: 22, "ball": 2, "bag": 1, "stick": 0.6, "box": 0.6, "backpack": 0.8}),
        prop_cloth=cloth(3),
    )


def _with_article(*words: object) -> str:
    text = " ".join(str(word) for word in words if word)
    return f"{'an' if text[0] in 'aeiou' else 'a'} {text}"


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}"
