"""What is sewn on, printed on or worn over the garments. Much of it tells a front from a back."""

from collections.abc import Callable

import numpy as np

from flex4d.training.synth.outfit import MIDDLE, WRIST, Outfit, neck_base
from flex4d.training.synth.paint import LAYER, Canvas, band, either, ellipse, noise, within

Rng = np.random.Generator
_METALS = ((205, 205, 210), (212, 176, 96), (30, 30, 32))
_SEAM = 0.003  # metres: half the width of a seam


def _front(c: Canvas) -> np.ndarray:
    return MIDDLE - c.y


def _metal(rng: Rng) -> tuple:
    return _METALS[rng.integers(len(_METALS))]


def _outline(c: Canvas, shape: np.ndarray, side: np.ndarray, darkness: float) -> None:
    c.tint(within(band(shape, 0, _SEAM), side), darkness, "trim")


def _contrast_sleeves(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    raglan = rng.choice([0, 0.8])
    c.paint(within(c.side - 0.185 + raglan * (c.z - 1.28), c.z - 1.25), outfit.accent, "band")


def _yoke(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    c.paint(c.z - rng.uniform(1.24, 1.36) - rng.uniform(0, 0.3) * c.side.clip(0, 0.2), outfit.accent, "band")


def _chest_band(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    c.paint(band(c.z, rng.uniform(1.1, 1.23), rng.uniform(0.015, 0.05)), outfit.any_fabric(), "band")


def _panels(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    flanks = within(c.side - rng.uniform(0.08, 0.13) - rng.uniform(-0.2, 0.3) * np.abs(c.z - 1.1), 1.27 - c.z)
    arms = band(c.side + rng.uniform(-1, 1) * (c.z - 1.35), rng.uniform(0.22, 0.55), rng.uniform(0.02, 0.07))
    c.paint(either(flanks - (rng.random() < 0.3), within(arms, c.z - 1.28)), outfit.accent, "band")


def _side_stripes(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    stripe = band(c.y, MIDDLE, rng.uniform(0.008, 0.022))
    c.paint(within(stripe, either(c.z - 1.36, 1.26 - c.z - (rng.random() < 0.5))), outfit.accent, "band")


def _ribbing(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    width = rng.uniform(0.02, 0.05)
    cuffs = within(c.side - outfit.look.sleeve_end + width, c.side - 0.22)
    edges = either(cuffs, outfit.top_hem + width - c.z, 0.4 * width - outfit.neck_edge(c.side, c.y, c.z))
    if rng.random() < 0.4:
        c.paint(edges, outfit.accent, "band")
    else:
        c.tint(edges, rng.uniform(0.75, 0.92))


def _sash(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    c.paint(band(c.z, rng.uniform(1.04, 1.1), rng.uniform(0.012, 0.035)), outfit.any_fabric(), "band")


def _picture(rng: Rng, c: Canvas, outfit: Outfit, side: np.ndarray, centre: tuple, size: tuple) -> None:
    """Lettering, an emblem or a picture, within a half width and half height of a centre (x, z)."""
    u, v = c.x - centre[0], c.z - centre[1]
    frame = ellipse(u, v, *size) if rng.random() < 0.4 else within(band(u, 0, size[0]), band(v, 0, size[1]))
    frame = within(frame, side)
    if rng.random() < 0.35:
        c.paint(frame, outfit.any_fabric(0.6), "trim")
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            height = rng.uniform(0.012, 0.035)
            strokes = 0.01 * (noise(rng, c.points, (0.4 * height, 1, height), 6) + 0.3)
            ink = within(strokes, band(v, rng.uniform(-0.7, 0.7) * size[1], height))
        else:
            ink = 0.015 * (noise(rng, c.points, rng.uniform(0.3, 0.8) * size[0], 6) - 0.1)
        c.paint(within(frame, ink), outfit.any_fabric().colour, "trim")


def _front_print(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    _picture(
        rng, c, outfit, _front(c), (0, rng.uniform(1.17, 1.28)), (rng.uniform(0.06, 0.12), rng.uniform(0.03, 0.13))
    )


def _back_print(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    _picture(rng, c, outfit, -_front(c), (0, rng.uniform(1.2, 1.3)), (rng.uniform(0.06, 0.11), rng.uniform(0.03, 0.1)))


def _logo(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    _picture(rng, c, outfit, _front(c), (rng.choice([-0.08, 0.08]), 1.3), (rng.uniform(0.02, 0.04), 0.022))


def _pockets(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    across = c.side if rng.random() < 0.5 else c.x
    breast = within(band(across, 0.09, 0.04), band(c.z, 1.26, 0.045))
    hips = within(band(c.side, 0.115, 0.045), band(c.z, max(outfit.top_hem + 0.12, 0.95), rng.uniform(0.005, 0.05)))
    _outline(c, breast if outfit.look.top == "shirt" else either(breast, hips), _front(c), rng.uniform(0.5, 0.85))


def _pouch(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    pouch = within(band(c.z, outfit.top_hem + 0.14, 0.075), 0.13 - 0.35 * (c.z - outfit.top_hem - 0.07) - c.side)
    _outline(c, pouch, _front(c), rng.uniform(0.55, 0.85))


def _cords(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    cords = within(band(c.side, 0.03, 0.004), c.z - rng.uniform(1.2, 1.3), _front(c))
    c.paint(cords, (235, 235, 232) if rng.random() < 0.6 else outfit.accent, "trim")


def _zip(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    c.paint(within(0.004 - c.side, _front(c)), _metal(rng), "trim", opacity=rng.uniform(0.6, 1))


def _buttons(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    _outline(c, c.x - 0.014, _front(c), 0.75)
    rows = 0.05 if outfit.look.top == "coat" and rng.random() < 0.4 else 0
    buttons = ellipse(c.side - rows, c.z % 0.085 - 0.0425, 0.008, 0.008)
    c.paint(within(buttons, _front(c)), _metal(rng), "trim")


def _collar(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    points = 0.035 * (1 - np.abs(c.side - 0.04) / 0.035).clip(0) * (c.y < MIDDLE)
    collar = within(c.z - neck_base(c.y) + 0.012 + points, 0.09 - c.side)
    if rng.random() < 0.15:
        c.paint(collar, outfit.accent, "band")
    c.tint(band(collar, -_SEAM, _SEAM), rng.uniform(0.5, 0.8))


def _reveal(c: Canvas, outfit: Outfit, gap: np.ndarray) -> None:
    """Show what is worn under the top, in a gap down its front."""
    look = outfit.look
    gap = within(gap, _front(c))
    c.paint(gap, outfit.fabric(look.under_cloth), "under_top")
    c.paint(within(gap, outfit.waist - 0.03 - c.z), outfit.fabric(look.bottom_cloth), "bottom")
    c.tint(band(gap, 0.002, 0.005), 0.6, blur=0.006)


def _opening(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    if rng.random() < (0.7 if outfit.look.top == "waistcoat" else 0.25):
        width = (0.35 * (c.z - rng.uniform(1.1, 1.27))).clip(-1, 0.06)
    else:
        width = rng.uniform(0.02, 0.08) + rng.uniform(-0.08, 0.05) * (c.z - 1.2) + 0.004 * np.sin(25 * c.z + c.x * 40)
    _reveal(c, outfit, width - c.side)


def _lapels(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    button = rng.uniform(1.02, 1.2)
    rise = (c.z - button) / (1.42 - button)
    gap = rng.uniform(0.05, 0.07) * rise.clip(-1, 1) - c.side
    notch = band(c.z - 0.5 * c.side, 1.32, 0.006)
    lapels = within(gap + rng.uniform(0.035, 0.065) * np.minimum(1.4 * rise, 1), -notch, _front(c))
    c.tint(lapels, rng.uniform(0.75, 1.25), "trim")
    _outline(c, lapels, _front(c), 0.6)
    parted = rng.uniform(0.02, 0.05) if rng.random() < 0.35 else -1
    _reveal(c, outfit, either(gap, parted - c.side, 0.3 * (button - 0.12 - c.z).clip(-1, 0.15) - c.side))
    c.paint(
        within(c.z - neck_base(c.y) - outfit.collar + 0.012, 0.075 - c.side),
        outfit.fabric(outfit.look.under_cloth),
        "under_top",
    )
    if rng.random() < 0.25:
        c.paint(within(band(c.x, 0.105, 0.022), band(c.z, 1.29, 0.009), _front(c)), outfit.accent, "trim")


def _tie(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    if rng.random() < 0.12:
        tie = within(band(c.z, 1.4, 0.006 + 0.35 * c.side), 0.05 - c.side)
    else:
        width = np.interp(c.z, (0.97, 1.01, 1.37, 1.41), (0, rng.uniform(0.024, 0.042), 0.011, 0.017))
        tie = within(width - c.side, c.z - 0.97, 1.42 - c.z)
    shown = c.layers == LAYER["under_top"] if outfit.look.top != "shirt" else 1
    c.paint(within(tie, _front(c)), outfit.any_fabric(0.4), "trim", opacity=shown)


def _shirt_cuffs(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    c.paint(c.side - outfit.look.sleeve_end + 0.015, outfit.fabric(outfit.look.under_cloth), "band")


TRIMS: dict[str, Callable[[Rng, Canvas, Outfit], None]] = {  # of a top, in the order in which they are painted
    function.__name__[1:]: function
    for function in (
        *(_contrast_sleeves, _yoke, _chest_band, _panels, _side_stripes, _ribbing, _sash),
        *(_front_print, _back_print, _logo, _pockets, _pouch, _zip, _buttons),
        *(_opening, _lapels, _collar, _tie, _cords, _shirt_cuffs),
    )
}


def _trousers(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    look = outfit.look
    sporty = look.bottom_cloth == look.top_cloth and bool(outfit.trims & {"side_stripes", "panels"})
    if look.bottom != "skirt" and rng.random() < (0.8 if sporty else 0.08):
        c.paint(within(band(c.y, 0.005, rng.uniform(0.008, 0.025)), c.side - 0.12), outfit.accent, "band")
    if sporty and rng.random() < 0.5:
        knees = ellipse(c.side - 0.111, c.z - 0.5, 0.05, rng.uniform(0.05, 0.1))
        c.paint(within(knees, -c.y), outfit.any_fabric(), "trim")
    if look.bottom in ("trousers", "shorts"):
        darkness = rng.uniform(0.6, 1)
        _outline(c, within(band(c.side, 0.085, 0.05), band(c.z, 0.88, 0.05)), -_front(c), darkness)
        _outline(
            c,
            either(within(0.012 - c.side, c.z - 0.82), ellipse(c.side - 0.17, c.z - 1, 0.08, 0.09)),
            _front(c),
            darkness,
        )
        c.tint(within(band(c.y, 0.005, _SEAM), c.side - 0.12), darkness)
        if rng.random() < 0.25:  # worn pale down the thighs
            c.tint(ellipse(c.side - 0.105, c.z - 0.66, 0.035, 0.2), rng.uniform(1.1, 1.4), blur=0.05)
        if rng.random() < 0.4:
            belt = band(c.z, outfit.waist - 0.025, 0.017)
            c.paint(belt, np.array([60, 40, 28]) * rng.uniform(0.3, 1.6), "band", gloss=0.5)
            c.paint(within(belt, 0.022 - c.side, _front(c)), _metal(rng), "trim")


def _shoes(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    kind = outfit.look.footwear
    if kind in ("socks", "sandals"):
        return
    across = np.abs(c.side - 0.113)
    c.gloss[:] = rng.uniform(0, 0.3 if kind == "trainers" else 1)
    if kind == "trainers":
        flash = band(c.y + rng.uniform(-2, 2) * (c.z - 0.04), rng.uniform(-0.07, -0.02), rng.uniform(0.006, 0.025))
        patches = (within(flash, across - 0.02), c.y - 0.04, -0.155 - c.y)
        c.paint(
            either(-1 + 0 * c.y, *(patch for patch in patches if rng.random() < 0.45)), outfit.any_fabric(), "shoes"
        )
    if kind != "high heels" and rng.random() < 0.75:
        laces = within(0.018 - across, band(c.y, -0.065, 0.05), c.z - 0.035)
        c.tint(laces, 0.65)
        c.paint(within(laces, 0.006 * np.sin(250 * (c.y - c.z))), (225,) * 3 if kind == "trainers" else (30,) * 3)
    pale = rng.random() < (0.75 if kind == "trainers" else 0.1)
    height = rng.uniform(0.008, 0.02) if kind == "trainers" else 0.006
    c.paint(height - c.z, (232, 230, 224) if pale else np.array([44, 36, 30]) * rng.uniform(0.4, 2), gloss=0)
    c.tint(0.003 - c.z, rng.uniform(0.4, 0.9))


def _apron(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    half_width = np.interp(c.z, (1.05, 1.2), (0.16, 0.1))
    apron = within(half_width - c.side, band(c.z, 0.95, rng.uniform(0.3, 0.38)), _front(c))
    straps = within(band(c.side, 0.075, 0.01), band(c.z, 1.35, 0.09), 0.01 - c.y)
    fabric = outfit.fabric(outfit.look.accessory_cloth)
    c.paint(either(apron, straps), fabric, "trim")
    c.paint(band(c.z, 1.05, 0.009), fabric, "band")


def _dungarees(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    bib = within(0.1 - c.side, np.where(c.y < MIDDLE, rng.uniform(1.25, 1.32), 1.14) - c.z)
    braces = within(band(c.side, 0.085 - 0.25 * (1.42 - c.z) * (c.y > MIDDLE), 0.017), 1.45 - c.z)
    c.paint(within(either(bib, braces, 1.06 - c.z), c.z - 0.76), outfit.fabric(outfit.look.bottom_cloth), "bottom")


def _scarf(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    tails = within(band(c.side if rng.random() < 0.5 else c.x, 0.05, 0.036), c.z - rng.uniform(1, 1.25), 1.42 - c.z)
    c.paint(within(tails, _front(c)), outfit.fabric(outfit.look.accessory_cloth), "trim")


def _chain(c: Canvas, lowest: float, width: float) -> np.ndarray:
    """A loop round the neck that hangs down the chest."""
    height = neck_base(c.y) - (1.42 - lowest) * (1 - (c.side / 0.07) ** 1.5).clip(0) * (c.y < MIDDLE)
    slope = 1 + 12 * (1.42 - lowest) * (c.y < MIDDLE)
    return within(width - np.abs(c.z - height) / slope, 0.075 - c.side)


def _lanyard(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    lowest = rng.uniform(1.12, 1.22)
    c.paint(_chain(c, lowest, 0.007), outfit.fabric(outfit.look.accessory_cloth), "trim")
    c.paint(within(0.03 - c.side, band(c.z, lowest - 0.04, 0.04), _front(c)), (235, 235, 235), "trim")


def _shoulder_strap(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    strap = band(c.x * rng.choice([-1, 1]) - 0.6 * (c.z - 1.24), 0, rng.uniform(0.012, 0.028))
    c.paint(within(strap, band(c.z, 1.2, 0.25)), outfit.fabric(outfit.look.accessory_cloth), "band")


_ACCESSORIES = {
    "apron": _apron,
    "dungarees": _dungarees,
    "scarf": _scarf,
    "lanyard": _lanyard,
    "shoulder strap": _shoulder_strap,
}


def _over_everything(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    look = outfit.look
    if rng.random() < 0.15 and not outfit.collar:
        lowest = rng.uniform(1.28, 1.39)
        pendant = within(ellipse(c.x, c.z - lowest + 0.008, 0.01, 0.013), _front(c))
        c.paint(either(_chain(c, lowest, 0.002), pendant), _metal(rng), "trim", gloss=1)
    if look.prop == "backpack":
        c.paint(within(band(c.side, 0.115, 0.02), band(c.z, 1.3, 0.15)), outfit.fabric(look.prop_cloth), "trim")
    if look.accessory:
        _ACCESSORIES[look.accessory](rng, c, outfit)


def _on_skin(rng: Rng, c: Canvas, outfit: Outfit) -> None:
    look = outfit.look
    if look.shoes and look.footwear in ("trainers", "shoes", "boots") and rng.random() < 0.5:
        c.paint(outfit.shoe_top + rng.uniform(0.02, 0.14) ** 2 * 15 - c.z, outfit.any_fabric(0.1), "band")
    elif look.has_skirt and rng.random() < 0.25:  # tights
        c.paint(0.9 - c.z, (24, 22, 24), "band", opacity=rng.uniform(0.55, 1))
    if rng.random() < 0.25:  # a watch or a bracelet
        c.paint(band(c.x * rng.choice([1, 1, -1]), WRIST - 0.03, rng.uniform(0.004, 0.012)), _metal(rng), "band")
    if look.gloves:
        fingertips = 0.79 if rng.random() < 0.15 else 1
        gloves = within(c.side - WRIST + rng.uniform(0.02, 0.09), fingertips - c.side)
        c.paint(gloves, outfit.fabric(look.gloves), "band")


def add_trim(rng: Rng, canvas: Canvas, outfit: Outfit) -> None:
    """Finish the garments that are painted on the canvas."""
    layers = canvas.layers.copy()
    with canvas.only((layers == LAYER["skin"]) & (canvas.z < 1.5) & (canvas.side < WRIST)) as near:
        near.layers[outfit.regions(near.points)["top"] > -near.spacing / 4] = LAYER["top"]  # its edge is trimmed too
    with canvas.only(canvas.layers == LAYER["top"]) as top:
        for name, trim in TRIMS.items():
            if name in outfit.trims:
                trim(rng, top, outfit)
    for layer, finish in (("bottom", _trousers), ("shoes", _shoes), ("skin", _on_skin)):
        with canvas.only((layers == LAYER[layer]) & (canvas.z < 1.42)) as part:
            finish(rng, part, outfit)
    with canvas.only((layers != LAYER["none"]) & (canvas.side < 0.22) & (canvas.z < 1.46)) as trunk:
        _over_everything(rng, trunk, outfit)
