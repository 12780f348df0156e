"""An animal's coat: its pattern, markings, grain, feet and tack. Shapes are found at the vertices."""

import numpy as np

from flex4d.training.synth.breeds import COLOURS, Breed
from flex4d.training.synth.fur import CELL_SIZES, Pelt, fleece, lion_mane, mane
from flex4d.training.synth.paint import Canvas, band, either, noise, ramp, shade_of, within
from flex4d.training.synth.regions import Regions, inner_ears, inside, share

Rng = np.random.Generator


class Coat:
    """Paints a canvas of the pelt's points."""

    def __init__(self, rng: Rng, canvas: Canvas, pelt: Pelt, regions: Regions, breed: Breed) -> None:
        self._rng, self._canvas, self._pelt, self._regions, self._breed = rng, canvas, pelt, regions, breed
        self._spread = pelt.lattice.spread
        self._hairs = pelt.texture(rng, "hairs")
        self._locks = pelt.texture(rng, "curls" if "wool" in breed else "locks")
        self._softness = 0 if breed.stylised else rng.uniform(0.6, 1.4)
        self._fray = self._softness * (0.002 + 0.005 * breed.fur) * (self._locks + 0.6 * self._hairs)
        self._fray *= self._spread(1 - 0.75 * regions.head)
        self._white = self._shade("white")
        self._dark = self._shade("black" if rng.random() < 0.7 else "chocolate")

    def paint(self) -> None:
        self._canvas.colours[:] = self._breed.colour
        self._shading()
        self._pattern()
        self._dark_markings()
        self._white_markings()
        self._long_hair()
        self._inner_ears()
        self._grain()
        self._feet()
        self._tack()

    def _shade(self, name: str) -> np.ndarray:
        return shade_of(self._rng, COLOURS[name])

    def _noise(self, size: float | tuple) -> np.ndarray:
        return noise(self._rng, self._regions.vertices, size, 12)

    def _mark(self, shape: np.ndarray, colour: np.ndarray, blur: float = 0.004, opacity: float = 1) -> None:
        """Paint a shape (V,) with a furry edge."""
        self._canvas.paint(self._spread(shape) + self._fray, colour, blur=blur * self._softness, opacity=opacity)

    def _cheeks(self) -> np.ndarray:
        r = self._regions
        below = (r.at["left_eye"] + r.at["nose"]) / 2 @ r.up - r.vertices @ r.up - 0.07 * r.head_length
        return within(below, inside(r.head - 2 * r.ear + r.neck), 0.05 * (0.2 - r.dorsal) + 0.1 * r.face)

    def _legs(self, height: float | np.ndarray) -> np.ndarray:
        """Up to a share of the elbow's height."""
        r = self._regions
        return within(height * r.at["left_elbow"][2] - r.z, inside(3 * r.leg))

    def _muzzle(self, reach: float) -> np.ndarray:
        r = self._regions
        return reach * r.head_length - r.distance(r.at["nose"], r.at["chin"])

    def _shading(self) -> None:
        r, breed, uniform = self._regions, self._breed, self._rng.uniform
        belly = 0.1 * (-r.topside - 0.7 * r.leg * r.outward - r.ear)
        if "countershading" in breed:
            self._mark(
                belly - uniform(0.01, 0.05), breed.colour + uniform(0.4, 0.9) * (self._white - breed.colour), 0.09
            )
        if "underside" in breed:
            shape = either(belly - uniform(0.01, 0.04), self._legs(uniform(0.7, 1.1)), self._cheeks())
            self._mark(shape, self._white, 0.025)
        if "cheeks" in breed:
            self._mark(self._cheeks(), self._white, 0.015)

    def _pattern(self) -> None:
        r, breed, rng, c = self._regions, self._breed, self._rng, self._canvas
        uniform = rng.uniform
        if "calico" in breed:
            self._mark(0.03 * self._noise(uniform(0.1, 0.3)), self._shade("ginger"))
        if "tabby" in breed or "stripes" in breed:
            period = uniform(0.045, 0.1)
            phase = r.lengthwise + r.face * (1.6 * r.side - 0.6 * (r.lengthwise - r.lengthwise[r.y.argmin()]))
            phase = phase + period * (uniform(0.1, 0.3) * self._noise(0.14) + 0.08 * self._noise(0.05))
            widths = 0.3 * self._noise(0.08) + uniform(-0.45, 0) + 0.3 * r.topside - ramp(self._muzzle(0.25), 0, 0.02)
            if "tabby" in breed:  # its stripes break up, and some swirl
                widths += uniform(0.1, 0.5) * self._noise(0.04) + uniform(0, 0.4) * self._noise(0.3)
                phase += period * uniform(0, 1) ** 3 * r.trunk * self._noise(0.2)
            stripes = (np.sin(self._spread(phase * 2 * np.pi / period)) + self._spread(widths)) * (period / 6)
            if "stripes" in breed:
                c.paint(stripes + 0.4 * self._fray, self._dark)
            else:
                dark = 0.72 if breed.colour_name == "ginger" else uniform(0.25, 0.55)
                factor = (dark, dark**1.3, dark**1.5) if breed.colour_name == "ginger" else dark
                c.tint(stripes + 1.5 * self._fray, factor, blur=0.014 * self._softness)
        if "brindle" in breed:
            self._mark(0.01 * self._noise((0.15, 0.025, 0.15)), self._dark, 0.025, 0.75)
        if "grizzle" in breed and not breed.stylised:
            c.tint(self._spread(0.04 * r.topside * fleece(r)) + 3 * self._fray - 0.015, uniform(0.5, 0.8), blur=0.06)
        if breed.traits & {"spots", "rosettes", "dapples", "patches"}:
            self._spots()

    def _spots(self) -> None:
        breed, rng, c = self._breed, self._rng, self._canvas
        choice = rng.integers(2) + (2 if "patches" in breed else "rosettes" in breed)
        nearest, second = self._pelt.cells[choice]
        size = CELL_SIZES[choice]
        radii = size * rng.uniform(0.22, 0.32) * self._spread(1 + 0.2 * self._noise(0.06) - 0.5 * self._regions.face)
        spots = radii - nearest + 0.6 * self._fray
        if "spots" in breed:
            c.paint(spots, self._dark)
        if "dapples" in breed:
            c.paint(spots - 0.003, self._white, opacity=0.7 * self._spread(self._regions.trunk), blur=0.006)
        if "rosettes" in breed:
            c.paint(spots + 0.09 * size, 0.75 * breed.colour)
            c.paint(band(spots, -0.07 * size, size * (0.07 + 0.04 * self._locks)), self._dark)
        if "patches" in breed:
            c.paint(0.06 * size - (second - nearest) / 2, self._shade("cream"))
            self._mark(self._legs(0.5), self._shade("cream"), 0.15)

    def _dark_markings(self) -> None:
        r, breed, uniform = self._regions, self._breed, self._rng.uniform
        if "saddle" in breed:
            back = r.z - np.interp(uniform(0.15, 0.6), (0, 1), (r.at["belly"][2], r.at["back"][2]))
            shape = within(back + 0.015 * self._noise(0.15), 0.5 * band(r.along_trunk, 0.6, uniform(0.4, 0.7)))
            self._mark(shape, self._dark, 0.06, 0.92)
        if "dorsal_stripe" in breed:
            self._mark(within(0.016 - r.side, 0.1 * r.topside, -inside(r.head)), self._dark, 0.012)
        if "stockings" in breed:
            self._mark(self._legs(uniform(0.45, 0.9)), self._dark, 0.12)
        if "points" in breed:
            self._mark(
                either(self._legs(0.7), inside(r.tail), inside(r.ear), self._muzzle(0.65)), self._dark, 0.06, 0.9
            )
        if "mask" in breed:
            self._mark(self._muzzle(uniform(0.25, 0.55)), self._dark, 0.04, 0.9)
        if "dark_ears" in breed or ("mask" in breed and self._rng.random() < 0.5):
            self._mark(inside(r.ear) - 0.03, self._dark, 0.04, 0.85)
        if "tan_points" in breed:
            brow = r.at["left_eye"] * (0.7, 1, 1) + 0.13 * r.head_length * r.up
            cheeks = within(self._cheeks(), self._muzzle(0.7))
            chest = 0.05 - r.distance(r.at["breast"] + (0.05, 0, 0))
            shape = either(self._legs(uniform(0.4, 0.8)), cheeks, chest, 0.07 * r.head_length - r.distance(brow))
            self._mark(shape, self._shade("tan"), 0.012)

    def _white_markings(self) -> None:
        r, breed, rng = self._regions, self._breed, self._rng
        uniform = rng.uniform
        shapes = []
        if "piebald" in breed:
            patches = self._noise(uniform(0.15, 0.35)) + 0.25 * self._noise(0.07) + uniform(-0.5, 0.8)
            shapes.append(0.05 * (patches - 0.5 * r.topside + 0.7 * r.leg - r.head))
        if "socks" in breed:
            heights = uniform(0.15, 0.6) * (rng.random(4) < 0.85) * uniform(0.7, 1.3, 4) - 0.02
            shapes.append(self._legs(heights[2 * (r.x > 0) + (r.along_trunk > 0.5)]))
        if "bib" in breed:
            throat = r.distance(r.at["breast"], r.at["chin"])
            shapes.append(within(uniform(0.08, 0.18) - throat, 0.08 * (-r.topside - uniform(0.1, 0.5))))
        if "blaze" in breed:
            width = r.head_width * (uniform(0.06, 0.2) + uniform(0, 0.35) * ramp(self._muzzle(0.55), 0, 0.06))
            shapes.append(within(width - r.side, inside(1.5 * r.face)))
        if "white_face" in breed:
            shapes.append(inside(1.3 * r.face - r.ear))
        if "white_neck" in breed:
            shapes.append(within(band(r.along_neck + 0.015 * self._noise(0.15), -0.03, 0.06), inside(3 * r.neck)))
        if "tail_tip" in breed:
            shapes.append(within(0.4 * (r.along_tail - uniform(0.65, 0.88)), inside(r.tail)))
        if "rump" in breed:
            shapes.append(
                within(uniform(0.08, 0.14) - r.distance(r.at["tail1"] - (0, -0.04, 0.07)), 0.1 * r.normals[:, 1])
            )
        if shapes:
            self._mark(either(*shapes), self._white, 0.008)
        if "muzzle_ring" in breed:
            self._mark(self._muzzle(uniform(0.2, 0.35)), (self._white + self._shade("sandy")) / 2, 0.03, 0.8)
        if "ticking" in breed:
            self._canvas.paint(0.005 * (self._pelt.texture(rng, "curls") - 1.1), breed.colour, opacity=0.8)

    def _long_hair(self) -> None:
        r, breed = self._regions, self._breed
        if "stripes" in breed:  # they run on through a zebra's mane
            return
        colour = breed.colour * self._rng.uniform(0.45, 0.9)
        if "dark_mane" in breed:
            colour = self._dark
        if "pale_mane" in breed:
            colour = self._shade("cream")
        hair = {
            "mane": mane(r),
            "lion_mane": lion_mane(r),
            "switch": r.tail,
            "tuft": r.tail * ramp(r.along_tail, 0.6, 0.85),
        }
        if "switch" in breed:  # a horse's mane falls to one side
            fall = ramp(r.dorsal + self._rng.uniform(-0.7, 0.7) * r.normals[:, 0], 0.4, 0.8)
            hair["mane"] = either(hair["mane"], fall * ramp(r.neck, 0.3, 0.7))
        if worn := [amount for name, amount in hair.items() if name in breed]:
            amount = self._spread(either(*worn))
            self._canvas.paint(0.3 * inside(amount) + 2 * self._fray, colour, blur=0.008 * self._softness)
            self._locks = self._locks * (1 + 1.5 * amount)

    def _inner_ears(self) -> None:
        rng = self._rng
        if rng.random() < 0.35:
            self._mark(0.04 * (inner_ears() - 0.5), self._white, 0.006, 0.7)
        blend = rng.uniform(0, 0.8)
        colour = (blend * self._shade("pink") + (1 - blend) * self._breed.colour) * rng.uniform(0.3, 0.9)
        self._mark(0.04 * (inner_ears() - 0.72), colour, 0.008, 0.9)

    def _grain(self) -> None:
        r, breed, c, uniform = self._regions, self._breed, self._canvas, self._rng.uniform
        if breed.stylised:
            c.gloss[:] = uniform(0, 0.15)
            return
        long = self._spread(0.55 + 0.45 * fleece(r))
        strength = uniform(0.6, 1.4) * (0.02 + 0.085 * breed.fur)
        grain = long * strength * (self._locks + uniform(0.5, 1.2) * self._hairs)
        # Uneven colour, a darker back, dirty feet, and shadows underneath and between the muscles.
        blotches = uniform(0.02, 0.06) * self._noise(0.25) + uniform(0.01, 0.035) * self._noise((0.1, 0.06, 0.13))
        blotches -= uniform(0, 0.18) * r.topside.clip(0) + uniform(0, 0.2) * ramp(r.z, 0.2, 0)
        warmth = uniform(0, 0.03) * self._noise(0.3)
        blotches -= uniform(0.05, 0.3) * ramp(-r.upward - r.leg * r.outward, 0.1, 1)
        c.colours *= self._spread(1 + blotches[:, None] + np.outer(warmth, (1, 0, -1.5)))
        # The sky's sheen shows the form of a dark coat.
        sheen = ramp(r.upward + 0.35 * self._noise((0.15, 0.1, 0.16)), -0.1, 1.2) ** 2 * uniform(5, 50)
        c.colours += (self._spread(sheen) * (1 + 0.25 * self._locks))[:, None] * (1 - c.colours / 230)
        # Dark fur shows its grain by its sheen, and white fur scatters light into its own shadows.
        c.colours += grain[:, None] * (0.6 * c.colours + 40)
        c.gloss[:] = (uniform(0.1, 0.55) * (1.1 - breed.fur) * (1 + 0.3 * self._locks + 0.2 * self._hairs)).clip(0, 1)

    def _feet(self) -> None:
        r, rng, feet = self._regions, self._rng, self._breed.kind.feet
        middles = np.where(r.along_trunk > 0.5, r.at["left_hind_sole"][0], r.at["left_fore_sole"][0])
        paws = share("forepaw", "hindpaw") > 0.5
        width = float(np.abs(r.side - middles)[paws].max())
        middle_y = (r.at["left_hind_sole"][1] + r.at["left_fore_sole"][1]) / 2
        height = rng.uniform(0.03, 0.048)
        with self._canvas.only(self._spread(r.z + 1 - ramp(r.leg, 0, 0.1)) < 0.07) as c:
            soles = np.where(c.y[:, None] > middle_y, r.at["left_hind_sole"], r.at["left_fore_sole"])
            across, ahead = c.side - soles[:, 0], soles[:, 1] - c.y
            if feet in ("hoof", "cloven"):
                horn = self._shade(str(rng.choice(["black", "charcoal", "charcoal", "taupe"])))
                c.paint(height + 0.2 * ahead - c.z, horn, gloss=0.3)
            if self._breed.stylised:
                return
            if feet != "hoof":
                gaps = (
                    np.abs(across) if feet != "toes" else np.minimum(np.abs(across), np.abs(np.abs(across) - width / 2))
                )
                c.tint(within(0.002 - gaps, ahead, 0.035 - c.z), 0.5, blur=0.002)
            c.paint(within(0.004 - c.z, 0.6 * width - np.hypot(across, ahead)), self._dark, opacity=0.8)

    def _tack(self) -> None:
        r, breed, rng = self._regions, self._breed, self._rng
        straps = []
        if "collar" in breed or "harness" in breed:
            straps.append(
                within(band(self._spread(r.along_neck), 0, rng.uniform(0.008, 0.018)), self._spread(inside(2 * r.neck)))
            )
        if "harness" in breed:
            straps.append(within(band(0.7 * self._spread(r.along_trunk), 0.2, 0.018), self._spread(inside(r.trunk))))
        if "halter" in breed:
            behind = self._spread((r.at["nose"] - r.vertices) @ r.forward)
            rings = either(*(band(behind, place * r.head_length, 0.006) for place in (0.3, 0.9)))
            straps.append(within(rings, self._spread(inside(r.head - 2 * r.ear))))
        if "blanket" in breed:
            hem = r.z - (r.at["belly"][2] + r.at["back"][2]) / 2 + rng.uniform(-0.05, 0.08)
            blanket = within(hem, 0.7 * band(r.along_trunk, 0.48, rng.uniform(0.18, 0.35)), inside(r.trunk))
            straps.append(self._spread(blanket))
        if straps:
            self._canvas.paint(either(*straps), rng.uniform(15, 220, 3) * rng.uniform(0.2, 1), gloss=0.1)
