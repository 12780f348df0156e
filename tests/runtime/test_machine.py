import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from flex4d import InputError
from flex4d.bodies.human.model import table_path
from flex4d.cli.diagnosis import diagnose
from flex4d.cli.display import progress_bars
from flex4d.runtime import cache, hub


def test_doctor_reports_models_that_are_missing_and_those_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path))
    (tmp_path / hub.SEGMENTER).mkdir(parents=True)
    findings = {finding.topic: finding for finding in diagnose()}
    assert findings[hub.DETECTOR].state == "note" and "FLEX4D_MODELS" in findings[hub.DETECTOR].text
    assert [findings[topic].state for topic in (hub.SEGMENTER, "CPU kernels", "Decoders", "Encoders")] == ["ok"] * 4


def test_a_model_that_cannot_be_had_says_how_to_supply_it(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="FLEX4D_MODELS"):
        hub.model_folder(hub.DETECTOR)


@pytest.mark.skipif(sys.platform != "linux", reason="limits are read on Linux only")
def test_a_memory_cap_counts():
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "from flex4d.runtime.resources import check_memory; check_memory(1e8); print('ok'); check_memory(1e9)",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        capture_output=True,
        text=True,
    )
    assert done.stdout == "ok\n" and "more memory" in done.stderr


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and no network."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path / "models"))
    return tmp_path / "hub"


def fill(cache, commit, branch=None):
    """Lay out the detector as the hub's client does."""
    root = cache / "models--facebook--detr-resnet-50"
    (folder := root / "snapshots" / commit).mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).touch()
    if branch:
        (root / "refs").mkdir()
        (root / "refs" / branch).write_text(commit)
    return folder


@pytest.mark.parametrize("commit", [hub.REVISIONS[hub.DETECTOR], "a" * 40])
def test_a_cached_main_branch_works_offline_and_keys_see_its_commit(hub_cache, commit):
    folder = fill(hub_cache, commit, "main")
    assert (hub.model_folder(hub.DETECTOR), hub.model_revision(hub.DETECTOR)) == (folder, commit)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_the_pinned_commit_is_downloaded_once_to_a_folder_that_can_hold_it(hub_cache, monkeypatch, is_read_only):
    def download(name, revision, allow_patterns, cache_dir=hub_cache, local_files_only=False, token=None):
        if local_files_only:
            raise FileNotFoundError
        if is_read_only and token is None:
            raise PermissionError
        return fill(cache_dir, revision)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setenv("FLEX4D_CACHE", str(hub_cache.with_name("flex4d")))
    if is_read_only:
        hub_cache.touch()
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(hub_cache / "token"))
    else:
        fill(hub_cache, "a" * 40, "main")
    before = hub.model_revision(hub.DETECTOR)
    assert hub.model_folder(hub.DETECTOR).name == hub.REVISIONS[hub.DETECTOR] == before
    assert hub.stored_model(hub.DETECTOR) and hub.model_revision(hub.DETECTOR) == before


def test_keys_see_new_weights_in_a_folder(hub_cache):
    (folder := hub_cache.with_name("models") / hub.DETECTOR).mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(b"old")
    before = hub.model_revision(hub.DETECTOR)
    (folder / "model.safetensors").write_bytes(b"newer")
    assert hub.model_revision(hub.DETECTOR) != before


def test_a_read_only_cache_serves_what_it_holds_and_the_rest_is_temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEX4D_CACHE", str(tmp_path))
    body = table_path()
    monkeypatch.setattr(cache, "is_writable", lambda folder: False)
    assert table_path().parent == cache.temporary_cache()
    body.touch()
    assert table_path() == body and body.parent == tmp_path


def test_version_is_the_projects_and_loads_no_heavy_library():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    command = [sys.executable, "-X", "importtime", "-m", "flex4d", "--version"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"flex4d {project['version']}\n")
    assert not {"torch", "numba", "numpy"} & set(done.stderr.split())


def test_piped_progress_is_a_few_plain_lines_as_it_goes(capsys):
    with progress_bars() as progress:
        progress("Loading", 0, 0)
        assert capsys.readouterr().err == "Loading: started\n"
        progress("Loading", 1, 1)
        for done in range(1001):
            progress("Fitting", done, 1000)
        output = capsys.readouterr()
    lines = [line.partition(" after ")[0] for line in output.err.splitlines()]
    assert lines == ["Loading: 100%", "Fitting: started", *(f"Fitting: {share}%" for share in (25, 50, 75, 100))]
    assert not output.out and not capsys.readouterr().err
