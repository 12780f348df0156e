"""What each kind of animal does, and how it carries its tail and ears. Numbers are relative frequencies."""

from dataclasses import dataclass, replace

type Odds = dict[str, float]


@dataclass(frozen=True)
class Habits:
    actions: Odds
    tails: Odds
    floppy_ears: float  # the share of individuals that have them
    kneels: bool  # whether it lies with its forelegs folded under it


_COMMON: Odds = {"walking": 36, "standing": 24, "trotting": 10, "galloping": 5, "cantering": 2, "lying": 5}
_COMMON |= {"lying on its side": 1.5, "jumping": 1.5, "rearing": 1}
_PAWED = _COMMON | {"sniffing": 4, "sitting": 9, "bounding": 2, "lying curled up": 1.5, "stretching": 1.5}
_PAWED |= {"crouching": 2, "begging": 0.7}
_HOOFED = _COMMON | {"grazing": 10, "lying curled up": 0.5}

_DOG = Habits(
    _PAWED | {"pacing": 1}, {"hanging": 3, "low": 2, "out": 2, "raised": 2, "upright": 1, "curled": 2}, 0.4, False
)
_WILD_DOG = replace(_DOG, tails={"hanging": 3, "low": 3, "out": 3, "raised": 1, "curled": 0.3}, floppy_ears=0)
_CAT = Habits(_PAWED, {"hanging": 1, "low": 3, "out": 2, "raised": 1.5, "upright": 3, "curled": 0.3}, 0, False)
_BIG_CAT = replace(_CAT, tails={"hanging": 3, "low": 4, "out": 1, "raised": 0.7, "upright": 0.3})
_HORSE = Habits(_HOOFED, {"hanging": 8, "low": 1, "out": 1, "raised": 0.4}, 0, True)
_CATTLE = replace(_HORSE, floppy_ears=0.3)
_DEER = Habits(_HOOFED | {"bounding": 3}, {"hanging": 5, "out": 1, "raised": 2, "upright": 1}, 0, True)
_CAMEL = replace(_HORSE, actions=_HOOFED | {"trotting": 1, "pacing": 12, "jumping": 0, "rearing": 0})
_HABITS = {
    "dog": _DOG,
    "fox": _WILD_DOG,
    "wolf": _WILD_DOG,
    "cat": _CAT,
    "lion": _BIG_CAT,
    "bear": replace(_BIG_CAT, actions=_PAWED | {"pacing": 3, "rearing": 3, "begging": 2, "jumping": 0.3}),
    "cow": _CATTLE,
    "sheep": _CATTLE,
    "goat": replace(_DEER, floppy_ears=0.3),
    "deer": _DEER,
    "pig": replace(_CATTLE, tails={"hanging": 3, "out": 1, "curled": 3}),
    "camel": _CAMEL,
    "alpaca": _CAMEL,
    "giraffe": _CAMEL,
    "elephant": Habits(
        {"walking": 50, "standing": 35, "pacing": 6, "lying": 3, "lying on its side": 2, "rearing": 1},
        _HORSE.tails,
        0,
        False,
    ),
}


def habits_of(species: str) -> Habits:
    """A kind that is not listed behaves as a horse does."""
    return _HABITS.get(species, _HORSE)
