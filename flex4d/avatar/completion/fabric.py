"""Weave, pattern and strands for the unseen texels, copied in blocks from seen ones of the same fabric."""

import cv2
import numpy as np

from flex4d.avatar.completion.atlas import CHARTS, COLUMNS, ROWS, local_mean
from flex4d.avatar.surface.photo import ramp

_BLOCK = (8, 4)  # rows and columns that are copied together
_ROW_SHIFTS = {0: 0, -5: 0.12, 5: 0.12, -11: 0.16, 11: 0.16}  # and what each costs, as stripes keep to their rows
_JITTER = 0.12  # of a block's merit, so that neighbours copy different sources
_SAME_FABRIC = (-4, -1.5)  # a source's affinity, less the query's usual one, over which it comes to count as the same
_TONE_SIGMA = (3, 1.2)  # rows and columns: broader changes of the ground colour are light and shade
_GROUND = 40  # levels within which a colour is the ground's, and not the pattern's
_MOST_SPREADS = 3  # detail that is stronger than this many of the fabric's spreads is a stain


def matching_texels(
    queries: np.ndarray, keys: np.ndarray, usual: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each texel, the row and the column of the one that it copies, and how well that suits it, from 0 to 1.

    Takes atlases of the network's queries and keys, of each query's `usual` affinity, and of how well each is `known`.
    """
    rows = np.arange(ROWS)
    columns = np.arange(COLUMNS)
    charts = np.repeat(np.arange(len(CHARTS)), [len(chart) for chart in CHARTS.values()])
    turned = (columns[:, None] + columns) % COLUMNS
    suits = []
    for shift in _ROW_SHIFTS:
        sources = (rows + shift) % ROWS
        same = ramp(queries @ keys[sources].mT - usual[..., None], *_SAME_FABRIC)
        same *= known[sources, None] * (charts[sources] == charts)[:, None, None]
        suits.append(same[:, columns[:, None], turned])
    candidates = np.stack(suits, 2)  # by row, column, shift of rows and shift of columns
    blocks = candidates.reshape(ROWS // _BLOCK[0], _BLOCK[0], COLUMNS // _BLOCK[1], _BLOCK[1], -1).mean((1, 3))
    costs = np.repeat(list(_ROW_SHIFTS.values()), COLUMNS) + _JITTER * np.random.default_rng(0).random(blocks.shape)
    best = _enlarged((blocks * (1 - costs)).argmax(-1), _BLOCK)
    down, across = np.divmod(best, COLUMNS)
    source_rows = (rows[:, None] + np.array(list(_ROW_SHIFTS))[down]) % ROWS
    return source_rows, (columns + across) % COLUMNS, candidates[rows[:, None], columns, down, across]


def with_fabric(
    plain: np.ndarray, spreads: np.ndarray, seen: np.ndarray, rows: np.ndarray, columns: np.ndarray, suits: np.ndarray
) -> np.ndarray:
    """The atlas of `plain` colours at the zoom of `seen`, with the detail of the texels that `matching_texels` chose.

    The last channel of `seen` is how well each colour is known. `spreads` are the levels by which each fabric varies.
    """
    height, width, _ = seen.shape
    zoom = height // ROWS, width // COLUMNS
    copied = seen.reshape(ROWS, zoom[0], COLUMNS, zoom[1], -1)[rows, :, columns].swapaxes(1, 2).reshape(seen.shape)

    def finer(picture: np.ndarray) -> np.ndarray:
        return cv2.resize(picture.astype(np.float32), (width, height))

    def coarser(picture: np.ndarray) -> np.ndarray:
        return cv2.resize(picture.astype(np.float32), (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)

    shares = finer(suits) * copied[..., 3]
    detail = copied[..., :3] - finer(plain)
    ground = shares / (1 + np.square(detail / _GROUND).sum(-1)) ** 2
    tones = coarser(detail * ground[..., None]) / (coarser(ground)[..., None] + 1e-6)
    detail -= finer(local_mean(tones, coarser(ground), _TONE_SIGMA, 0.01))
    excess = np.square(detail).sum(-1) / (_MOST_SPREADS * finer(spreads) + 1) ** 2
    return finer(plain) + detail * (shares / (1 + excess**2))[..., None]


def _enlarged(picture: np.ndarray, factors: tuple[int, int]) -> np.ndarray:
    return picture.repeat(factors[0], 0).repeat(factors[1], 1)
