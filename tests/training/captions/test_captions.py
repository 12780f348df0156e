import base64
import io
import json
import logging
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import layout_samples as tools
import numpy as np
import pytest
from PIL import Image
from tool_samples import damaged, run

from flex4d.errors import InputError
from flex4d.training.captions import caption, caption_at, read_captions
from flex4d.training.captions.stage import window_length

KEY = "not-a-real-key-12345"


def completion(text, reason="stop"):
    return 200, {"choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}]}


@pytest.fixture
def server(monkeypatch):
    """A mock endpoint that gives its `replies` in turn, then numbered captions."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            code, reply = mock.replies.pop(0) if mock.replies else completion(f"caption\n{len(mock.requests)}")
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("FLEX4D_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.replies = [], []
        mock.options = {"base_url": f"http://127.0.0.1:{mock.server_port}/v1", "model": "vision", "workers": 1}
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.shutdown()


def parts(request):
    prompt, *pictures = request["messages"][0]["content"]
    files = [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in pictures]
    return prompt["text"], [np.array(Image.open(io.BytesIO(file)), int) for file in files]


def test_windows_and_masked_grids_from_four_sides(tmp_path, server):
    take = tools.capture(8, 13)
    tools.diffuman4d(take, tmp_path / "a")
    output = run("caption", tmp_path, "--base-url", server.options["base_url"], "--model", "vision", "--workers", 1)
    assert "2 new captions" in output
    assert [caption_at(tmp_path / "a", frame) for frame in (0, 9, 10, 12, 13)] == [
        *["caption 1"] * 2,
        *["caption 2"] * 2,
        "",
    ]
    request = server.requests[0]
    assert (request["path"], request["model"], request["key"]) == ("/v1/chat/completions", "vision", f"Bearer {KEY}")
    prompt, grids = parts(request)
    assert "Say nothing of pose" in prompt and len(grids) == 4 and len(parts(server.requests[1])[1]) == 3
    for frame, grid in zip((1, 3, 6, 8), grids, strict=True):
        wanted = take.pictures[[0, 4, 2, 6], frame, 30 + frame // 2, 20, :3].reshape(2, 2, 3)
        assert np.abs(grid[256::512, 256::512] - wanted).max() < 6 and np.abs(grid[256::512, 20::512] - 128).max() < 2


def test_the_papers_windows_and_behaviour_for_animals(tmp_path, server):
    assert [window_length(15, "person"), window_length(25, "person"), window_length(30, "animal")] == [10, 20, 60]
    motion = tools.dfa(tools.capture(3, 12), tmp_path)
    assert caption(tmp_path, samples=1, **server.options).written == 1
    assert "gait" in parts(server.requests[0])[0] and caption_at(motion, 11) == "caption 1"


def test_a_stopped_run_goes_on_and_the_key_is_never_shown(tmp_path, server, caplog):
    tools.diffuman4d(tools.capture(4, 3), tmp_path)
    caplog.set_level(logging.DEBUG)
    refusal = 401, {"error": {"message": f"Incorrect key {KEY}"}}
    server.replies += [(429, {}), completion("first"), refusal, refusal]
    with pytest.raises(InputError, match="Set FLEX4D_API_KEY") as error:
        caption(tmp_path, window=1, **server.options)
    assert KEY not in "".join(traceback.format_exception(error.value)) + caplog.text
    assert caption(tmp_path, window=1, **server.options).written == 2 and caption_at(tmp_path, 0) == "first"
    assert caption(tmp_path, window=1, **server.options).written == 0


def test_another_providers_key_is_not_sent(tmp_path, server, monkeypatch):
    monkeypatch.delenv("FLEX4D_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caption(tools.diffuman4d(tools.capture(4, 1), tmp_path), **server.options)
    assert KEY not in server.requests[0]["key"]


def test_captions_that_are_there_stay_unless_overwritten(tmp_path, server):
    tools.diffuman4d(tools.capture(2, 4), tmp_path)
    (tmp_path / "captions.json").write_text(
        json.dumps({"version": 1, "windows": [{"start": 1, "end": 2, "text": "mine"}]})
    )
    caption(tmp_path, samples=1, **server.options)
    assert [(w.start, w.end) for w in read_captions(tmp_path)] == [(0, 1), (1, 2), (2, 4)] and caption_at(
        tmp_path, 1
    ) == "mine"
    assert [caption(tmp_path, samples=1, overwrite=True, **server.options).written for _ in range(2)] == [1, 0]
    assert [(w.start, w.end) for w in read_captions(tmp_path)] == [(0, 4)]


@pytest.mark.parametrize(
    "reply", [completion(None), completion("A man in", "length"), (200, {}), (200, "a page"), (404, {})]
)
def test_no_caption_is_stored_from_a_bad_reply(tmp_path, server, reply):
    server.replies.append(reply)
    with pytest.raises(InputError, match="Check"):
        caption(tools.diffuman4d(tools.capture(2, 1), tmp_path), **server.options)
    assert not read_captions(tmp_path)


def test_bad_input_is_refused_before_any_request(tmp_path, server):
    with pytest.raises(InputError, match="no capture"):
        caption(tmp_path, **server.options)
    tools.fourdanyone(tools.capture(2, 1), tmp_path)
    with pytest.raises(InputError, match="flex4d matte"):
        caption(tmp_path, **server.options)
    with pytest.raises(InputError, match="must be an address"):
        caption(tmp_path, base_url="v1", model="vision")
    assert not server.requests


def test_damaged_captions_give_text_or_a_clear_error(tmp_path):
    path, windows = (
        tmp_path / "captions.json",
        [{"start": 0, "end": 9, "text": "a"}, {"start": 9, "end": 12, "text": "b"}],
    )
    for copy in damaged(json.dumps({"version": 1, "windows": windows}).encode(), 200):
        path.write_bytes(copy)
        with suppress(InputError):
            assert isinstance(caption_at(tmp_path, 3), str)
    for fields, cause in (({"version": 2, "windows": []}, "newer"), ({"windows": windows[:1] * 2}, "overlap")):
        path.write_text(json.dumps(fields))
        with pytest.raises(InputError, match=cause):
            caption_at(tmp_path, 0)
