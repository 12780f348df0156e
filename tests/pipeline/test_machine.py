import resource
import subprocess
import sys

import pytest

from flex4d import InputError, hub
from flex4d.diagnosis import diagnose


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
            "from flex4d.resources import check_memory; check_memory(1e8); print('ok'); check_memory(1e9)",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        capture_output=True,
        text=True,
    )
    assert done.stdout == "ok\n" and "more memory" in done.stderr
