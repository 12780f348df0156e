import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_sharded_processes_follow_plain_ones_and_resume_to_the_same_bits(ball_subjects, little_config, tmp_path):
    stage = {"name": "3", "steps": 4, "size": 8, "layouts": [[2, 2]], "pictures": 4}
    changes = {"stages": [stage], "optimiser": "adamw", "mixed_precision": False, "sample_every": 2}
    (tmp_path / "config.json").write_text(little_config.changed(changes).model_dump_json())
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/transforms.json").write_text("{")
    command = [sys.executable, Path(__file__).with_name("fsdp_on_cpu.py"), ball_subjects, tmp_path]
    launcher = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    launcher |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [subprocess.Popen(command, env=os.environ | launcher | {"RANK": r, "LOCAL_RANK": r}) for r in "01"]
    try:
        assert [rank.wait(280) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    plain, whole, resumed = (
        load_file(tmp_path / name / "transformer/diffusion_pytorch_model.safetensors")
        for name in ("plain", "whole", "resumed")
    )
    assert plain["proj_out.weight"].abs().max() > 1e-3  # it starts at zero
    torch.testing.assert_close(whole, plain, atol=2e-5, rtol=0)
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    shard = torch.load(tmp_path / "whole/training/state-0000004/fsdp-rank-1.pt", weights_only=True)[0]
    assert 2 * shard["transformer.proj_out.weight"].to_local().numel() == plain["proj_out.weight"].numel()
    # Only rank 1 opened the bad sequence.
    assert all("transforms.json" in (tmp_path / f"refusal {rank}").read_text() for rank in "01")
