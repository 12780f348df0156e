"""Aligning the surface with the video: rounds of matching it to every picture, each followed by a Gauss-Newton step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flex4d.avatar.pose.contact import Skin
from flex4d.avatar.pose.kinematics import Motion, rotation_axes
from flex4d.avatar.pose.solver import REFINING, SETTLING, FrameData, banded_solver, motion_equations
from flex4d.avatar.pose.tracking import floor_height
from flex4d.avatar.refinement.bundle import FrameRows, PosedFrame, SurfacePrior, add_rows, joint_step, linearised
from flex4d.avatar.refinement.matching import Comparison, Matches, Reference, joined
from flex4d.avatar.refinement.pressing import pressure_matches
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.meshes import Lattice, Painted, smooth
from flex4d.runtime.threads import mapped

_LATTICE_STEPS = 4  # colour samples along an edge of the surface, about one for each pixel of a reference
_FIRST_SIGMA, _LAST_SIGMA = 0.015, 0.001  # metres by which a match is expected to miss
_ANNEALING = 0.77  # of the rounds, over which that falls
_SETTLING = 0.45  # of the rounds, in which joints are held still unless the pictures move them
_OUTLINE_GAIN = 4  # on outlines after that; sooner, a thing that is carried would drag its limb away
_OUTLINE_ROUNDS = 2  # before colours count: until the outlines agree, they would be a blur
_RIGID_SWAY = 0.002  # metres of sway at which a part's matches count half
_CLEAR_MATCH = 0.002  # metres: the standard deviation up to which a match can show sway
_MOST_SWAY = 0.02  # metres; a greater miss is a false match


@dataclass(frozen=True)
class Footage:
    """Some frames, with what is known of them."""

    data: FrameData
    references: Sequence[Sequence[Reference]]  # for each frame, those of the cameras that show the subject


_Compared = list[tuple[PosedFrame, list[Comparison]]]


def align(
    template: Template, motion: Motion, footage: Footage, rounds: int, report: Callable[[], None]
) -> tuple[Template, Motion]:
    """Fit the surface, the bones and the frames' poses together."""
    prior = SurfacePrior(template, len(motion))
    lattice = _lattice(template)
    for number, sigma in enumerate(_sigmas(rounds)):
        compared = _compare(template, motion, footage)
        painted = _paint(template, lattice, compared) if number >= _OUTLINE_ROUNDS else None
        objective, outline_gain = (SETTLING, 1) if number < _SETTLING * rounds else (REFINING, _OUTLINE_GAIN)
        rows = _measure(template, compared, painted, sigma, outline_gain, number)
        floor = floor_height(template.shape, motion, footage.data)
        blocks, gradient = motion_equations(template.shape, motion, footage.data, objective, floor, 0, _skin(template))
        add_rows(blocks, gradient, rows)
        pose_step, bone_step, offset_step = joint_step(blocks, gradient, rows, template, prior)
        motion = motion.stepped(pose_step)
        template = template.stepped(bone_step, offset_step)
        report()
    return template, motion


def follow(
    template: Template,
    painted: Painted,
    motion: Motion,
    footage: Footage,
    floor: float | None,
    pinned: int,
    rounds: int,
) -> Motion:
    """Fit only the poses of consecutive frames, keeping the first `pinned` as they are."""
    is_lent = [seen.is_lent for own in footage.data.observations for seen in own.values()]
    frames_per_reading = max(len(is_lent), 1) / max(is_lent.count(False), 1)
    objective = replace(REFINING, network_weight=REFINING.network_weight * frames_per_reading)
    for number, sigma in enumerate(_sigmas(rounds)):
        rows = _measure(template, _compare(template, motion, footage), painted, sigma, _OUTLINE_GAIN, number)
        blocks, gradient = motion_equations(
            template.shape, motion, footage.data, objective, floor, pinned, _skin(template)
        )
        add_rows(blocks, gradient, rows)
        motion = motion.stepped(-banded_solver(blocks)(gradient))
    return motion


def mean_colours(template: Template, motion: Motion, footage: Footage) -> Painted:
    return _paint(template, _lattice(template), _compare(template, motion, footage))


def _lattice(template: Template) -> Lattice:
    return Lattice(template.topology.faces, len(template.offsets), _LATTICE_STEPS)


def _skin(template: Template) -> Skin:
    topology = template.topology
    return Skin.of(topology.body, template.vertices, topology.faces, topology.weights, topology.parts)


def _sigmas(rounds: int) -> np.ndarray:
    """Coarse at first, so that distant matches count."""
    done = np.linspace(0, 1 / _ANNEALING, rounds).clip(max=1)
    return _FIRST_SIGMA * (_LAST_SIGMA / _FIRST_SIGMA) ** done


def _compare(template: Template, motion: Motion, footage: Footage) -> _Compared:
    bones = motion.bones(template.joints)
    axes = rotation_axes(motion, bones)

    def compare(frame: int) -> tuple[PosedFrame, list[Comparison]]:
        posed = PosedFrame(bones[frame], axes[frame], *template.posed(bones[frame]))
        return posed, [Comparison(posed.vertices, template.topology, r) for r in footage.references[frame]]

    return mapped(compare, range(len(motion)))


def _paint(template: Template, lattice: Lattice, compared: _Compared) -> Painted:
    """The surface in the mean of its colours in all the pictures, or those nearby where it shows in none."""
    sums = np.zeros((len(lattice), 4), np.float32)
    for _, comparisons in compared:
        for comparison in comparisons:
            comparison.add_colours(lattice, sums)
    coarse = smooth(lattice.gather(sums), template.topology.mean, 3) + 1e-6 * (sums.mean(0) + 1)
    sums += 0.05 * lattice.spread(coarse / coarse[:, 3:])
    return Painted(template.vertices, template.topology.faces, 255 * sums[:, :3] / sums[:, 3:], lattice)


def _measure(
    template: Template, compared: _Compared, painted: Painted | None, sigma: float, outline_gain: float, seed: int
) -> list[FrameRows]:
    """Each part of the surface is trusted as far as it has been seen to move with the skeleton."""

    def match(frame: int) -> Matches:
        comparisons = compared[frame][1]
        parts = [comparison.outline_matches() for comparison in comparisons]
        parts.append(pressure_matches(compared[frame][0].vertices, template.topology))
        if painted:
            rng = np.random.default_rng([seed, frame])
            parts += [comparison.colour_matches(painted, rng) for comparison in comparisons]
        return joined(parts)

    found = mapped(match, range(len(compared)))
    variances = _sway_variances(joined(found), template.topology)
    sigmas = np.sqrt(sigma**2 + variances)
    rigidity = 1 / (1 + variances / _RIGID_SWAY**2)  # sway moves many neighbouring matches at once

    def linearise(frame: int) -> FrameRows:
        matches = found[frame]
        weights = matches.weights(sigmas[matches.vertices]) * rigidity[matches.vertices]
        weights *= np.where(matches.is_colour, 1, outline_gain)
        return linearised(matches, weights, rigidity, template, compared[frame][0])

    return mapped(linearise, range(len(compared)))


def _sway_variances(matches: Matches, topology: Topology) -> np.ndarray:
    """(V,) square metres by which colours move about each vertex, in ways that skinning does not explain."""
    trust = matches.is_colour / (1 + matches.variances / _CLEAR_MATCH**2) ** 2
    sizes = np.minimum(np.abs(matches.errors), _MOST_SWAY)
    sums = np.stack([np.bincount(matches.vertices, v, len(topology.areas)) for v in (trust * sizes, trust)], 1)
    sums = smooth(sums, topology.mean, 10) + 0.3 * sums.mean(0)  # a plain part is taken to sway like the rest
    return 2 * np.square(sums[:, 0] / (sums[:, 1] + 1e-9))  # a Laplace distribution's, from its mean size
