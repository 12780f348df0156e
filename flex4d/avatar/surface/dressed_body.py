"""A person: the fitted body, dressed to the silhouettes and coloured from the whole clip."""

from collections.abc import Iterator

import numpy as np

from flex4d.avatar.perception.crop import PATCH
from flex4d.avatar.perception.observations import Sightings
from flex4d.avatar.perception.predictor import Reader
from flex4d.avatar.pose.initialisation import first_guess
from flex4d.avatar.pose.tracking import Track, fit_body, spread_over
from flex4d.avatar.surface.clothing import Tailor, find_hem
from flex4d.avatar.surface.extra_components import with_leftovers
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.photo import Photo
from flex4d.avatar.surface.texture import Glimpse, Shots, Texture, glimpses_of
from flex4d.bodies.human import Bones, prepare_body
from flex4d.generation.protocol import Job
from flex4d.meshes import Lattice
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched

_KEY_PICTURES = {"draft": 16, "standard": 40, "high": 80}  # that clothes and colours are learnt from
# The keypoints' expected error, in patches, is about 0.2 on synthetic people and 0.7 or more on other shapes.
# What the detector took for a person gets the benefit of the doubt.
_MOST_DOUBT = {None: 0.55, "person": 1.0}
_PIXELS_A_STEP = 130  # the subject's length in the pictures that are sampled, for each step of the lattice


class Person:
    def __init__(self, sightings: Sightings, fitted: Track, job: Job, detail: int, progress: Progress) -> None:
        self._sightings, self._motion, self._detail = sightings, fitted.motion, detail
        self._rest_joints = fitted.build.rest()[1]
        keys = spread_over(fitted.seen, max(_KEY_PICTURES[job.quality] // len(sightings.views.labels), 6))

        def posed(frames: list[int]) -> Iterator[tuple[Bones, list]]:
            return ((self._bones(frame), list(sightings[frame].values())) for frame in frames)

        self._tailor = Tailor(fitted.build, find_hem(fitted.build, posed(keys)))
        self._tailor.learn(posed(spread_over(keys, len(keys) // 2 + 1)))
        lattice = Lattice(self._tailor.faces, len(self._tailor.parts), detail)

        def glimpses(frame: int) -> list[Glimpse]:
            return glimpses_of(self._tailor, lattice, *self._dressed(frame))

        with prefetched(glimpses, keys, sightings.views.threads) as found:
            rows = [row for _ in track(keys, "Learning the colours", progress) for row in next(found)]
        self._texture = Texture(self._tailor, lattice, rows)

    @classmethod
    def fitted(cls, job: Job, detail: int, progress: Progress) -> "Person | None":
        """None if the subject is not a person whose body can be made out."""
        views = job.references
        if views.origin.subject not in _MOST_DOUBT:
            return None
        prepare_body(progress)
        sightings, reader = Sightings(views, job.scratch / "sightings"), Reader(job.device)
        frames = list(range(len(views)))
        sample = spread_over(frames, -(-6 // len(views.labels)) + 1)
        sightings.look(sample, reader, progress, twice=True)
        doubts = [np.median(s.spread[:, 0]) / PATCH for frame in sample for s in sightings[frame].values()]
        if doubts and np.quantile(doubts, 0.4) > _MOST_DOUBT[views.origin.subject]:
            return None
        # With several cameras, their agreement does what a second reading would.
        sightings.look(frames, reader, progress, twice=job.quality != "draft" and len(views.labels) == 1)
        if (guess := first_guess(sightings)) is None:
            return None
        fitted = fit_body(sightings, guess, job.centres, progress)
        return cls(sightings, fitted, job, detail, progress)

    def surface(self, frame: int) -> Surface:
        tailor, times, (vertices, shots) = self._tailor, self._sightings.views.times, self._dressed(frame)
        # From the skeleton alone: the outline's own tremble is not motion.
        before, after = max(frame - 1, 0), min(frame + 1, len(times) - 1)
        moves = tailor.posed(self._bones(after)) - tailor.posed(self._bones(before))
        velocities = moves / (times[after] - times[before] or 1)
        colours = self._texture.colours(vertices, shots)
        surface = Surface(vertices, tailor.faces, self._texture.lattice, colours, velocities, tailor.exposed)
        return with_leftovers(surface, [photo for photo, _ in shots.values()])

    def _bones(self, frame: int) -> Bones:
        return self._motion[[frame]].bones(self._rest_joints)[0]

    def _dressed(self, frame: int) -> tuple[np.ndarray, Shots]:
        sightings, shots = self._sightings[frame], {}
        for label, sighting in sightings.items():
            picture, camera = self._sightings.views.picture(label, frame), self._sightings.corrected(label, frame)
            shots[label] = Photo.of(picture, camera, sighting.silhouette, _PIXELS_A_STEP * self._detail), sighting
        return self._tailor.fitted(self._bones(frame), list(sightings.values())), shots
