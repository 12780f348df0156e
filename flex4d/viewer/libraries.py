"""The JavaScript libraries that the player imports: from a CDN, or installed once with npm."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from flex4d.errors import InputError
from flex4d.runtime.cache import cache_folder

VERSIONS = {"three": "0.188.0", "@sparkjsdev/spark": "2.4.0"}
CDN = "https://cdn.jsdelivr.net/npm/"
_IMPORTS = {
    "three": ("three", "build/three.module.js"),
    "three/addons/": ("three", "examples/jsm/"),
    "@sparkjsdev/spark": ("@sparkjsdev/spark", "dist/spark.module.min.js"),
}
_FILES = {
    "three": (
        "LICENSE",
        "build/three.module.js",
        "build/three.core.js",
        "examples/jsm/controls/OrbitControls.js",
        "examples/jsm/postprocessing/Pass.js",
    ),
    "@sparkjsdev/spark": ("LICENSE", "dist/spark.module.min.js"),
}


def import_map(offline: bool) -> str:
    return json.dumps({"imports": {name: _url(package, file, offline) for name, (package, file) in _IMPORTS.items()}})


def script_urls(offline: bool) -> list[str]:
    return [_url(package, file, offline) for package, files in _FILES.items() for file in files if file.endswith(".js")]


def _url(package: str, file: str, offline: bool) -> str:
    root = "./lib/" if offline else CDN
    return f"{root}{package}@{VERSIONS[package]}/{file}"


def copy_libraries(site: Path) -> None:
    """Put the files that the player needs, and their licences, in the site's lib folder."""
    modules = _installed() / "node_modules"
    for package, files in _FILES.items():
        for file in files:
            target = site / "lib" / f"{package}@{VERSIONS[package]}" / file
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(modules / package / file, target)


def _installed() -> Path:
    cache = cache_folder()
    folder = cache / "-".join(("player", *VERSIONS.values()))
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "player.lock"):
        if not all((folder / "node_modules" / name / file).is_file() for name in _FILES for file in _FILES[name]):
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                fresh = Path(scratch, "player")
                _install(fresh)
                shutil.rmtree(folder, ignore_errors=True)
                fresh.rename(folder)
    return folder


def _install(folder: Path) -> None:
    npm = shutil.which("npm")
    if not npm:
        raise InputError("--offline needs npm once, to fetch three.js and Spark. Install Node.js, or leave it out.")
    folder.mkdir()
    (folder / "package.json").write_text(json.dumps({"private": True, "dependencies": VERSIONS}))
    command = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = result.stderr.strip().partition("\n")[0]
        raise InputError(f"npm could not fetch three.js and Spark ({cause}). Run --offline once with a network.")
