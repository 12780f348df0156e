"""Train `wan-1.3b-lora` at full size for a few steps of each stage, within 24 GB of a GPU. The weights are random."""

import argparse
import time
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel

from flex4d.training.presets import configure
from flex4d.training.trainer import train

CARD_BYTES = 24e9
STEPS = 6  # of each stage

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a views folder of 32 cameras and 16 frames, or more")
parser.add_argument("out", type=Path, help="a new folder")
args = parser.parse_args()

wan = args.out / "wan"
with torch.device("cuda"):
    WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30).save_pretrained(wan / "transformer")
    AutoencoderKLWan().save_pretrained(wan / "vae")
torch.cuda.empty_cache()
torch.cuda.set_per_process_memory_fraction(min(CARD_BYTES / torch.cuda.mem_get_info()[1], 1))
torch.cuda.reset_peak_memory_stats()
config = configure("wan-1.3b-lora", wan=str(wan))
config = config.changed({"stages": [stage.model_dump() | {"steps": STEPS} for stage in config.stages]})
began = time.perf_counter()
train([args.data], args.out / "run", config.changed({"warmup": 1, "cooldown": 1}), device="cuda")
print(
    f"{config.steps} steps in {time.perf_counter() - began:.0f} s with loading and saving; at the peak, "
    f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB allocated, "
    f"and {torch.cuda.max_memory_reserved() / 1e9:.1f} reserved"
)
