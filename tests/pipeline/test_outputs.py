import hashlib
import os
import shutil
from itertools import count

import pytest

from flex4d import InputError, outputs
from flex4d.files import write_bytes
from flex4d.outputs import output_folder

OLD = {"actor.json": b"old", "ply/0.ply": b"old", "ply/1.ply": b"old", "gone/a": b"old"}
NEW = {"actor.json": b"new", "ply/0.ply": b"new", "extra": b"new"}


def run(folder, files, kind="actor", **options):
    with output_folder(folder, kind, repr(files), **options) as output:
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


def test_a_result_that_lost_a_file_is_made_again(tmp_path):
    run(tmp_path, OLD)
    (tmp_path / "ply/1.ply").unlink()
    assert not run(tmp_path, OLD) and contents(tmp_path) == OLD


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
    with output_folder(tmp_path, "views", "first"), pytest.raises(InputError, match="Another run"):
        run(tmp_path, NEW)


def test_unfinished_work_is_kept_for_the_same_key_only(tmp_path):
    for key, survives in (("a", False), ("a", True), ("b", False)):
        with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "views", key) as output:
            assert (output.work / "half").exists() == (output.scratch / "state").exists() == survives
            write_bytes(output.work / "half", b"")
            write_bytes(output.scratch / "state", b"")
            raise KeyboardInterrupt


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), output_folder(tmp_path / "out", "views", "key"):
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
    monkeypatch.setattr(outputs, "_CLOCK_TICK", tick)
    for second, content in enumerate((b"ab", b"cd")):
        (tmp_path / "file").write_bytes(content)
        os.utime(tmp_path / "file", (0, second if tick < 0 else 0))
        assert outputs.file_digest(tmp_path / "file") == hashlib.sha256(content).hexdigest()
