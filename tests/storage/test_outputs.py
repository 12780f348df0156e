import hashlib
import json
import os
import shutil
from itertools import count

import pytest

from flex4d import InputError
from flex4d.storage import keys
from flex4d.storage.files import write_bytes
from flex4d.storage.keys import Key
from flex4d.storage.outputs import output_folder, publish_early

OLD = {"actor.json": b"old", "ply/0.ply": b"old", "ply/1.ply": b"old", "gone/a": b"old"}
NEW = {"actor.json": b"new", "ply/0.ply": b"new", "extra": b"new"}


def run(folder, files, kind="actor", method="", **options):
    with output_folder(folder, kind, Key(repr(files), method), **options) as output:
        if not output.finished:
            for name, data in files.items():
                write_bytes(output.work / name, data)
    return output.finished


def contents(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {path.as_posix(): (folder / path).read_bytes() for path in paths if ".flex4d" not in path.parts}


def test_a_finished_actor_is_reused_or_replaced_only_when_asked(tmp_path):
    assert not run(tmp_path, OLD) and run(tmp_path, OLD)
    with pytest.raises(InputError, match="--overwrite"):
        run(tmp_path, NEW)
    assert contents(tmp_path) == OLD
    run(tmp_path, NEW, overwrite=True)
    assert contents(tmp_path) == NEW and not (tmp_path / "gone").exists()


def test_a_file_is_published_early_unless_the_old_result_has_one(tmp_path):
    def interrupted(data):
        with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "actor", Key("job"), overwrite=True) as output:
            write_bytes(output.scratch / "check.jpg", data)
            assert publish_early(tmp_path, output.scratch / "check.jpg").read_bytes() == data
            raise KeyboardInterrupt

    interrupted(b"first")
    assert contents(tmp_path) == {"check.jpg": b"first"}
    run(tmp_path, OLD)
    assert contents(tmp_path) == OLD
    run(tmp_path, OLD | {"check.jpg": b"old"}, overwrite=True)
    interrupted(b"second")
    assert contents(tmp_path) == OLD | {"check.jpg": b"old"}


def test_a_rerun_makes_only_what_is_missing_and_overwrite_makes_all(tmp_path):
    run(tmp_path, OLD)
    (tmp_path / "ply/1.ply").unlink()
    (tmp_path / "ply/0.ply").write_bytes(b"own")
    (tmp_path / "notes.txt").write_bytes(b"mine")
    assert not run(tmp_path, OLD)
    assert run(tmp_path, OLD)
    assert contents(tmp_path) == OLD | {"ply/0.ply": b"own", "notes.txt": b"mine"}
    (tmp_path / "notes.txt").unlink()
    assert not run(tmp_path, OLD, overwrite=True)
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("change", [{"files": NEW}, {"files": OLD, "method": "newer code"}])
def test_another_result_replaces_a_changed_file_only_when_asked(tmp_path, change):
    run(tmp_path, OLD, "export")
    (tmp_path / "ply/0.ply").write_bytes(b"own")
    with pytest.raises(InputError, match=r"0\.ply has changed"):
        run(tmp_path, kind="export", **change)
    (tmp_path / "ply/0.ply").write_bytes(b"old")
    assert not run(tmp_path, kind="export", **change)
    assert contents(tmp_path) == change["files"]


def test_one_kind_of_result_does_not_take_the_place_of_another(tmp_path):
    run(tmp_path / "actor", OLD)
    run(tmp_path / "views", OLD, "views")
    for folder, overwrite in (("actor", True), ("actor/ply", True), ("actor/ply/new", True), ("views", False)):
        with pytest.raises(InputError, match="another --out"):
            run(tmp_path / folder, NEW, "export", overwrite=overwrite)
    assert contents(tmp_path / "actor") == contents(tmp_path / "views") == OLD
    assert not run(tmp_path / "actor/new", NEW, "export")


def test_a_record_of_the_first_release_still_guards_its_files(tmp_path):
    run(tmp_path, OLD, "export")
    (tmp_path / ".flex4d/output.json").write_text(json.dumps({"kind": "export", "key": "0", "files": sorted(OLD)}))
    written = (tmp_path / ".flex4d/output.json").stat().st_mtime
    os.utime(tmp_path / "gone/a", (written + 60,) * 2)
    with pytest.raises(InputError, match="has changed"):
        run(tmp_path, NEW, "export")
    os.utime(tmp_path / "gone/a", (written,) * 2)
    assert not run(tmp_path, NEW, "export")
    assert contents(tmp_path) == NEW


def test_a_code_digest_follows_imports_and_weights_but_nothing_else(tmp_path, monkeypatch):
    files = {
        "stage.py": b"def run():\n    from flex4d.net import (\n        layers,\n    )\n",
        "net/__init__.py": b"",
        "net/layers.py": b"from flex4d.maths import f",
        "net/weights.safetensors": b"",
        "maths.py": b"",
        "unrelated.py": b"",
    }
    for name, data in files.items():
        write_bytes(tmp_path / name, data)
    monkeypatch.setattr(keys, "_PACKAGE", tmp_path)
    for name, data in files.items():
        before = keys.code_digest.__wrapped__("flex4d.stage")
        (tmp_path / name).write_bytes(data + b"\n# more")
        assert (keys.code_digest.__wrapped__("flex4d.stage") == before) == (name == "unrelated.py")


@pytest.mark.parametrize("ours", [False, True])
def test_other_files_are_never_overwritten(tmp_path, ours):
    if ours:
        run(tmp_path, OLD)
    write_bytes(tmp_path / "ply/mine.ply", b"mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"ply/mine\.ply"):
        run(tmp_path, NEW, overwrite=True)
    assert contents(tmp_path) == before


def test_a_run_never_replaces_its_own_input(tmp_path):
    run(tmp_path, OLD, "views")
    with pytest.raises(InputError, match="lies inside"):
        run(tmp_path, NEW, "views", reads=[tmp_path / "ply/0.ply"])


def test_two_runs_do_not_mix(tmp_path):
    with output_folder(tmp_path, "views", Key("first")), pytest.raises(InputError, match="Another run"):
        run(tmp_path, NEW)


def test_unfinished_work_is_kept_for_the_same_key_only(tmp_path):
    for key, survives in (("a", False), ("a", True), ("b", False)):
        with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "views", Key(key)) as output:
            assert (output.work / "half").exists() == (output.scratch / "state").exists() == survives
            write_bytes(output.work / "half", b"")
            write_bytes(output.scratch / "state", b"")
            raise KeyboardInterrupt


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), output_folder(tmp_path / "out", "views", Key("key")):
        raise InputError("nobody there")
    assert not list(tmp_path.iterdir())


def test_a_crash_at_every_file_operation_loses_nothing(tmp_path, monkeypatch):
    class Crash(BaseException):
        pass

    for allowed in count():
        folder, calls = tmp_path / str(allowed), count()
        run(folder, OLD)

        def failing(operation, calls=calls, allowed=allowed):
            def call(*arguments, **options):
                if next(calls) >= allowed:
                    raise Crash
                return operation(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "unlink", "rmdir"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                run(folder, NEW, overwrite=True)
                break
            except Crash:
                pass
        if (folder / "actor.json").exists():
            assert contents(folder) in (OLD, NEW)
        run(folder, NEW, overwrite=True)
        assert contents(folder) == NEW
        shutil.rmtree(folder)
    assert allowed > 15


@pytest.mark.parametrize("tick", [3, -1])
def test_a_digest_follows_a_change_that_keeps_the_size(tmp_path, monkeypatch, tick):
    monkeypatch.setattr(keys, "CLOCK_TICK", tick)
    for second, content in enumerate((b"ab", b"cd")):
        (tmp_path / "file").write_bytes(content)
        os.utime(tmp_path / "file", (0, second if tick < 0 else 0))
        assert keys.file_digest(tmp_path / "file") == hashlib.sha256(content).hexdigest()
