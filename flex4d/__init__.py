"""Turn a video of a person or animal into a 4D Gaussian-splat actor.

Each name loads its module on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "flex4d.avatar.model": ["Avatar"],
    "flex4d.cameras": ["Camera", "Rig"],
    "flex4d.errors": ["InputError"],
    "flex4d.evaluation": ["evaluate"],
    "flex4d.generation.protocol": ["Generator", "Job"],
    "flex4d.generation.stage": ["pick_generator"],
    "flex4d.pipeline": ["animate", "fit", "generate", "lift", "matte"],
    "flex4d.settings": ["DiffusionSettings", "MatteSettings"],
    "flex4d.splats.actor": ["Actor"],
    "flex4d.rendering.stage": ["render"],
    "flex4d.rendering.ensemble": ["Place"],
    "flex4d.rendering.scene": ["Scene"],
    "flex4d.exporting.stage": ["export"],
    "flex4d.viewer": ["view"],
    "flex4d.views": ["Views", "ViewsWriter", "open_views"],
    "flex4d.views.rigs": ["open_rig"],
}

__all__ = [
    "Actor",
    "Avatar",
    "Camera",
    "DiffusionSettings",
    "Generator",
    "InputError",
    "Job",
    "MatteSettings",
    "Place",
    "Rig",
    "Scene",
    "Views",
    "ViewsWriter",
    "animate",
    "evaluate",
    "export",
    "fit",
    "generate",
    "lift",
    "matte",
    "open_rig",
    "open_views",
    "pick_generator",
    "render",
    "view",
]

if TYPE_CHECKING:
    from flex4d.avatar.model import Avatar
    from flex4d.cameras import Camera, Rig
    from flex4d.errors import InputError
    from flex4d.evaluation import evaluate
    from flex4d.exporting.stage import export
    from flex4d.generation.protocol import Generator, Job
    from flex4d.generation.stage import pick_generator
    from flex4d.pipeline import animate, fit, generate, lift, matte
    from flex4d.rendering.ensemble import Place
    from flex4d.rendering.scene import Scene
    from flex4d.rendering.stage import render
    from flex4d.settings import DiffusionSettings, MatteSettings
    from flex4d.splats.actor import Actor
    from flex4d.viewer import view
    from flex4d.views import Views, ViewsWriter, open_views
    from flex4d.views.rigs import open_rig
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'flex4d' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
