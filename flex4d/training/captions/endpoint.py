"""Asking an OpenAI-compatible vision endpoint to describe a subject."""

import base64
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from flex4d.errors import InputError

KEY_VARIABLE = "FLEX4D_API_KEY"
"""A variable of our own, so that a key meant for one provider is never sent to another by default."""

_SETTING = (
    "The pictures are moments of one short clip, in order. Each is a grid that shows the same {subject} from up to "
    "four sides, cut out on grey. Write one paragraph of about 250 words, with no heading or list. Do not mention the "
    "grid, the cameras or the backdrop. "
)
PROMPTS = {
    "person": _SETTING.format(subject="person")
    + "Describe only how the person looks, clothes first: each garment with its colour, material, pattern and fit, "
    "then footwear, accessories, any visible text or logos, hair and body shape. Say nothing of pose or movement.",
    "animal": _SETTING.format(subject="animal")
    + "Describe how the animal looks: species, body shape, the colour, length and markings of its fur, and anything "
    "that it wears. Then sum up its behaviour, such as gait, head posture and tail movement, relative to its own body.",
}
_RETRIES = 4
_TIMEOUT_SECONDS = 300
_JPEG_QUALITY = 90


class Endpoint:
    def __init__(self, base_url: str, model: str) -> None:
        import openai

        self.model = model
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        try:
            address = urlsplit(base_url)
            is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not base_url.isprintable():
            raise InputError("--base-url must be an address such as http://localhost:11434/v1.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._host = address.hostname
        self._client = openai.OpenAI(
            base_url=base_url, api_key=self._key or "none", max_retries=_RETRIES, timeout=_TIMEOUT_SECONDS
        )

    def describe(self, grids: Sequence[np.ndarray], subject: str) -> str:
        import openai

        content: list[Any] = [{"type": "text", "text": PROMPTS[subject]}]
        content += [{"type": "image_url", "image_url": {"url": _data_url(grid)}} for grid in grids]
        try:
            reply = self._client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": content}]
            )
            text = reply.choices[0].message.content
            reason = reply.choices[0].finish_reason
        except openai.APIStatusError as error:
            advice = f"Set {KEY_VARIABLE}" if error.status_code in (401, 403) else "Check --model and --base-url"
            raise self._failed(f"answered {error.status_code}: {error.body}", advice) from None
        except openai.APIConnectionError:
            raise self._failed("cannot be reached", "Check --base-url, and that the server runs") from None
        except openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError:
            raise self._failed("did not answer with a chat completion", "Check --base-url") from None
        if not isinstance(text, str) or not text.strip() or reason in ("length", "content_filter"):
            raise self._failed(f"gave no whole caption (finish reason {reason})", "Check that --model sees pictures")
        return " ".join(text.split())

    def _failed(self, cause: str, advice: str) -> InputError:
        cause = cause.replace(self._key, "[key]") if self._key else cause  # servers quote a key that they reject
        return InputError(f"{self._host} {cause[:300]}. {advice}; the same command goes on from where it stopped.")


def _data_url(picture: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.data).decode()}"
