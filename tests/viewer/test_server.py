import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from tool_samples import figure

from flex4d import export
from flex4d.errors import InputError
from flex4d.viewer import compact, view


def status(url, path, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    return connection.getresponse().status


def test_only_the_players_files_are_served_and_only_to_this_machine(tmp_path):
    actor = figure(tmp_path)
    (tmp_path / "notes.txt").write_text("private")
    with view(actor) as viewer:
        port = urlsplit(viewer.url).port
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.laddr.port == port]
        assert listening == ["127.0.0.1"]
        assert [status(viewer.url, path) for path in ("/", "/?time=1", "/actor.f4d", "/player.js")] == [200] * 4
        for path in ("/notes.txt", "/gaussians.safetensors", f"/../../..{tmp_path}/notes.txt", "/%2e%2e/", "/lib/"):
            assert status(viewer.url, path) == 404
        assert status(viewer.url, "/actor.f4d", Host="another.example") == 403
        with pytest.raises(InputError, match="another --port"), view(actor, port=port):
            pass


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX signal")
def test_the_command_prints_its_address_and_cleans_up(tmp_path, monkeypatch):
    figure(tmp_path / "actor")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "flex4d", "view", tmp_path / "actor", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert status(process.stdout.readline().split()[2], "/") == 200
            assert list(tmp_path.glob("flex4d-view-*"))
        finally:
            process.terminate()
    assert process.returncode == 0 and not list(tmp_path.glob("flex4d-view-*"))


def test_a_web_export_names_no_local_path_and_is_repeatable(tmp_path):
    actor = figure(tmp_path / "actor")
    sites = [export(actor, tmp_path / name, format="web").folder for name in "ab"]
    first, second = ({path.name: path.read_bytes() for path in site.glob("[!.]*")} for site in sites)
    assert first == second and not any(tmp_path.name.encode() in data for data in first.values())


def test_what_the_player_cannot_do_is_refused(tmp_path, monkeypatch):
    actor = figure(tmp_path / "actor")
    monkeypatch.setenv("FLEX4D_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(Path(tmp_path)))
    with pytest.raises(InputError, match="needs npm"):
        export(actor, tmp_path / "site", format="web", offline=True)
    monkeypatch.setattr(compact, "MAX_TEXELS", 1000)
    with pytest.raises(InputError, match="--start and --end"):
        export(actor, tmp_path / "site", format="web")
    assert not (tmp_path / "site").exists()
