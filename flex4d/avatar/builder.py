"""Making an avatar: fit the body, refine it against some key frames, then follow it through every frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load, save
from scipy.spatial.transform import Rotation

from flex4d.avatar.binding import BoundGaussians
from flex4d.avatar.clip import Clip, Moment
from flex4d.avatar.coverage import distance_unseen
from flex4d.avatar.model import AVATAR_FILE, NO_EXTRAS, Avatar, Residual, residual_file
from flex4d.avatar.perception.schedule import frames_to_read
from flex4d.avatar.pose.grounding import scale_factor
from flex4d.avatar.pose.kinematics import Motion, Shape
from flex4d.avatar.pose.tracking import BodyFit, floor_height, spread_over
from flex4d.avatar.recognition import fit_subject, magnified, may_have_body
from flex4d.avatar.refinement.alignment import Footage, align, follow, mean_colours
from flex4d.avatar.refinement.appearance import colour_residual, fit_gaussians
from flex4d.avatar.refinement.deformation import Deformer
from flex4d.avatar.refinement.haircut import find_cut
from flex4d.avatar.refinement.props import find_props
from flex4d.avatar.refinement.sampling import lay_gaussians, loose_discs
from flex4d.avatar.refinement.template import Prop, Template, Topology, find_hem
from flex4d.avatar.refinement.texture import TextureSample, blend_texture, texture_sample
from flex4d.avatar.surface.extra_components import extra_components
from flex4d.avatar.surface.photo import Photo
from flex4d.avatar.trimming import Trim
from flex4d.bodies.skinning import Bones
from flex4d.meshes import Lattice
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import mapped, prefetched
from flex4d.settings import Quality
from flex4d.splats.splats import join
from flex4d.storage.files import write_bytes
from flex4d.views import Views

_EXTRA_DETAIL = 2  # colour samples along an edge of an extra component
_WINDOW = 32  # frames that are followed together
_LOOKAHEAD = 4  # frames beyond them that are looked at
_PINNED = 2  # frames before them, which the window joins on to

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Effort:
    rate: float
    """Frames that the network reads in a calm second."""
    keys: int
    """Frames that the shape and the look are learnt from, when there is one camera."""
    rounds: int
    """Of the alignment."""
    follows: int
    """Rounds of aligning only the poses, in every frame of a clip that has more than its key frames."""
    side: int
    """Pixels along the subject in the pictures that are aligned."""
    detail: int
    """Colour samples along an edge of the surface."""
    gaussians: int
    steps: int
    """Of gradient descent on the Gaussians, at most."""
    is_rough: bool = False
    """A frame's residual follows only its outline, and takes no close-up of the head."""


EFFORTS: dict[Quality, Effort] = {
    "draft": Effort(
        rate=5, keys=16, rounds=8, follows=2, side=288, detail=3, gaussians=12_000, steps=48, is_rough=True
    ),
    "standard": Effort(rate=7.5, keys=32, rounds=18, follows=3, side=400, detail=5, gaussians=28_000, steps=150),
    "high": Effort(rate=15, keys=128, rounds=30, follows=10, side=640, detail=8, gaussians=90_000, steps=1500),
}


def build_avatar(
    views: Views,
    centres: np.ndarray,
    folder: Path,
    scratch: Path,
    quality: Quality,
    device: torch.device,
    raster_device: torch.device,
    progress: Progress,
) -> Avatar | None:
    """Write an avatar's folder. None if the subject has no body that can be made out."""
    if not may_have_body(views):
        return None
    if not (folder / AVATAR_FILE).exists() or not all(residual_file(folder, f).exists() for f in range(len(views))):
        effort = EFFORTS[quality]
        read = frames_to_read(views, effort.rate, effort.keys, progress)
        body = fit_subject(
            views.select(frames=read), centres[read], scratch / "observations", quality, device, progress
        )
        if body is None:
            return None
        scale = body.magnification
        clip = Clip(magnified(views, scale), read, body.observations, body.trusted, scale * centres, effort.side)
        _Builder(clip, body, effort, scratch, raster_device, progress).write(folder)
    return Avatar.open(folder)


@dataclass(frozen=True)
class _Builder:
    clip: Clip
    body: BodyFit  # of the frames that were read
    effort: Effort
    scratch: Path
    device: torch.device
    progress: Progress

    @property
    def views(self) -> Views:
        return self.clip.views

    def write(self, folder: Path) -> None:
        size = 1 / self.body.magnification
        readings = self._key_readings()
        keys = [self.clip.read[index] for index in readings]
        footage = self.clip.footage(keys)
        template, key_motion = self._align(keys, self.body.motion[readings], footage)
        painted = mean_colours(template, key_motion, footage)
        deformer = Deformer(template, painted, is_rough=self.effort.is_rough)
        floor = floor_height(template.shape, key_motion, footage.data)

        def deform(motion: Motion, footage: Footage, frames: range) -> Arrays:
            bones = motion.bones(template.joints)
            return {"displacements": np.array(mapped(lambda i: deformer(bones[i], footage.references[i]), frames))}

        self.progress("Learning the look", 0, 0)
        are_all_keys = len(keys) == len(self.views)
        motion = key_motion if are_all_keys else self._spread_corrections(readings, key_motion)
        trim = Trim.of(template, partial(self._least_unseen, motion.bones(template.joints)))
        times = np.array(self.views.times, float)
        if len(motion) < len(times):
            motion = motion.resampled(times[self.clip.read], times)
        key_moves = self._checkpoint("deformation", lambda: deform(key_motion, footage, range(len(keys))))
        gaussians, gains = self._learn_look(template, keys, key_motion, key_moves["displacements"], trim.kept)
        gaussians = trim.applied(gaussians)

        def follow_window(own: range) -> Arrays:
            frames = list(range(max(own.start - _PINNED, 0), min(own.stop + _LOOKAHEAD, len(self.views))))
            pinned = own.start - frames[0]
            window = self.clip.footage(frames)
            poses = follow(template, painted, motion[frames], window, floor, pinned, self.effort.follows)
            return poses[pinned:].arrays() | deform(poses, window, range(pinned, pinned + len(own)))

        def displaced_frames() -> Iterator[tuple[int, np.ndarray]]:
            for start in range(0, len(self.views), _WINDOW):
                own = range(start, min(start + _WINDOW, len(self.views)))
                followed = self._checkpoint(f"window-{start}", partial(follow_window, own))
                displacements = followed.pop("displacements")
                poses = Motion(motion.body, **followed)
                motion[start : start + len(poses)] = poses
                yield from zip(own, displacements, strict=True)

        def read(item: tuple[int, np.ndarray]) -> Moment:
            frame, displacements = item
            bones = motion[[frame]].bones(template.joints)[0]
            return self.clip.moment(frame, template, bones, displacements, with_head=not self.effort.is_rough)

        displaced = enumerate(key_moves["displacements"]) if are_all_keys else displaced_frames()
        with prefetched(read, displaced, 1) as moments:
            for frame in track(range(len(self.views)), "Following the video", self.progress):
                moment = next(moments)
                if not residual_file(folder, frame).exists():
                    self._residual(moment, template, gaussians, gains).scaled(size).save(folder, frame)
        rotations = Rotation.from_matrix(motion.rotations()).as_rotvec()
        skeleton = motion.body.skeleton(size * template.joints)
        start = self.views.origin.start
        Avatar(
            folder, skeleton, gaussians.scaled(size), times, size * motion.pelvis, rotations, start, trim.names()
        ).save()

    def _checkpoint(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """A result that an interrupted run need not compute again."""
        path = self.scratch / f"avatar-{name}.safetensors"
        if not path.exists():
            write_bytes(path, save({key: np.ascontiguousarray(array) for key, array in compute().items()}))
        return load(path.read_bytes())

    def _reporter(self, stage: str, total: int) -> Callable[[], None]:
        self.progress(stage, 0, total)
        done = count(1)
        return lambda: self.progress(stage, next(done), total)

    def _key_readings(self) -> list[int]:
        """The key frames' places among those that were read."""
        most = round(self.effort.keys / len(self.views.labels) ** 0.5)
        count = len(self.clip.read)
        return list(range(count)) if count <= most else spread_over(self.body.seen, most)

    def _align(self, keys: list[int], start: Motion, footage: Footage) -> tuple[Template, Motion]:
        shape = self.body.shape
        bones = start.bones(shape.rest()[1])
        frames = [(bones[i], seen.values()) for i, seen in enumerate(footage.data.observations)]
        is_dressed = shape.body.is_dressed
        hem, cut = (find_hem(shape, frames), find_cut(shape, frames)) if is_dressed else (None, None)
        rounds = self.effort.rounds

        def compute() -> Arrays:
            template = Template.expected(Topology.of(shape, hem, cut=cut), shape)
            template, motion = align(template, start, footage, rounds, self._reporter("Fitting the avatar", rounds))
            if is_dressed and (props := find_props(template, motion.bones(template.joints), footage.references)):
                template = Template.expected(Topology.of(shape, hem, props, cut), template.shape)
                report = self._reporter("Fitting what is carried", rounds)
                template, motion = align(template, motion, footage, rounds, report)
            if all(len(labels) < 2 for labels in self.body.trusted):
                label = min(self.body.trusted[self.body.seen[0]])
                eyes = np.array([self.views.camera(label, frame).position for frame in keys])
                factor = scale_factor(
                    template.shape, motion, footage.data, eyes, self.views.origin.placed, template.vertices
                )
                motion.pelvis[:] = eyes + factor * (motion.pelvis - eyes)
                template = template.scaled(factor)
            learnt = {"scale": np.array([template.shape.scale]), "bone_offsets": template.shape.bone_offsets}
            for number, prop in enumerate(template.topology.props):
                learnt |= {f"{name}-{number}": np.atleast_1d(value) for name, value in prop._asdict().items()}
            return motion.arrays() | learnt | {"offsets": template.offsets}

        stored = self._checkpoint("alignment", compute)
        props: list[Prop] = []
        while f"joint-{len(props)}" in stored:
            joint, vertices, faces = (stored.pop(f"{name}-{len(props)}") for name in Prop._fields)
            props.append(Prop(joint.item(), vertices, faces))
        fitted = Shape(shape.body, shape.coefficients, stored.pop("scale").item(), stored.pop("bone_offsets"))
        return Template(Topology.of(shape, hem, props, cut), fitted, stored.pop("offsets")), Motion(
            shape.body, **stored
        )

    def _spread_corrections(self, keys: list[int], key_motion: Motion) -> Motion:
        """The body fit's motion, with the changes that the key frames needed spread to the frames between them."""
        motion, before = self.body.motion, self.body.motion[keys]
        times = np.take(self.views.times, self.clip.read)

        def spread(changes: np.ndarray) -> np.ndarray:
            columns = [np.interp(times, times[keys], column) for column in changes.reshape(len(keys), -1).T]
            return np.stack(columns, 1).reshape(-1, *changes.shape[1:])

        turns = spread(Rotation.from_matrix(key_motion.root @ before.root.mT).as_rotvec())
        return Motion(
            motion.body,
            motion.pelvis + spread(key_motion.pelvis - before.pelvis),
            Rotation.from_rotvec(turns).as_matrix() @ motion.root,
            motion.angles + spread(key_motion.angles - before.angles),
            motion.hands,
        )

    def _least_unseen(self, bones: Bones, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(N,) the least distance by which points at rest (N, 3) lay beyond the pictures, over the whole clip."""
        least = np.full(len(points), np.inf)
        for frame in self.body.seen:
            observations = self.clip.observations[frame].values()
            least = np.minimum(least, distance_unseen(bones[frame].skin(points, weights), observations))
        return least

    def _learn_look(
        self, template: Template, keys: list[int], motion: Motion, displacements: np.ndarray, kept: np.ndarray
    ) -> tuple[BoundGaussians, Arrays]:
        """The Gaussians about the `kept` vertices, and each camera's gain."""
        bones = motion.bones(template.joints)
        lattice = Lattice(template.topology.faces, len(template.offsets), self.effort.detail)

        def sample(index: int) -> tuple[Moment, list[TextureSample]]:
            moment = self.clip.moment(keys[index], template, bones[index], displacements[index])
            samples = [
                texture_sample(template, lattice, moment.vertices, label, reference, reference.observation)
                for label, reference in moment.references.items()
            ]
            return replace(moment, references={}), samples  # their distance fields are large

        def compute() -> Arrays:
            moments, samples = zip(*mapped(sample, range(len(keys))), strict=True)
            colours, gains = blend_texture(template.topology, lattice, chain(*samples))
            gaussians = lay_gaussians(template, lattice, colours, self.effort.gaussians, kept)
            pictures = [picture for moment in moments for picture in moment.exposed(gains)]
            report = partial(self.progress, "Learning the look")
            gaussians = fit_gaussians(gaussians, pictures, self.effort.steps, self.device, report)
            all_gains = np.array([gains.get(label, np.ones(3, np.float32)) for label in self.views.labels])
            return gaussians.arrays() | {"gains": all_gains}

        stored = self._checkpoint("look", compute)
        gains = dict(zip(self.views.labels, stored.pop("gains"), strict=True))
        return BoundGaussians(**stored), gains

    def _residual(self, moment: Moment, template: Template, gaussians: BoundGaussians, gains: Arrays) -> Residual:
        topology = template.topology
        colours = colour_residual(gaussians, topology.mean, moment.exposed(gains), self.device)
        references = moment.references.values()
        photos = [Photo(own.pixels, own.camera, own.observation.silhouette) for own in references]
        carried = [own.observation.carried() & (not topology.props) for own in references]
        extras = map(loose_discs, extra_components(moment.vertices, topology.faces, photos, carried, _EXTRA_DETAIL))
        return Residual(moment.displacements, colours, join([NO_EXTRAS, *extras]))
