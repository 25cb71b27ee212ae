"""Tiny images, a tiny backbone, and ways to train on them."""

import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "yellow": (230, 220, 30),
    "white": (240, 240, 240),
    "black": (15, 15, 15),
}
OLD, NEW = ("red", "green"), ("blue", "yellow")


def write_pictures(root, old=OLD, new=NEW, labelled=10, unlabelled=12, seed=0):
    """A class is a colour under noise. Writes labelled/, unlabelled/ and truth.csv."""
    random = np.random.default_rng(seed)

    def save(colour, path):
        pixels = np.clip(random.normal(COLOURS[colour], 25, (40, 44, 3)), 0, 255)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)

    for colour in old:
        for index in range(labelled):
            save(colour, root / "labelled" / colour / f"{index}.png")
    truth = [(f"{seed}-{i:03d}.png", colour) for i, colour in enumerate((*old, *new) * unlabelled)]
    for name, colour in truth:
        save(colour, root / "unlabelled" / name)
    with (root / "truth.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *truth])
    return root


def write_backbone(folder, architecture="vit_tiny_patch16_224", **arguments):
    """A two-block ViT with random weights, as timm saves one."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    arguments = dict(img_size=32, patch_size=8, embed_dim=32, depth=2, num_heads=2) | arguments
    model = timm.create_model(architecture, num_classes=0, **arguments)
    with torch.no_grad():  # timm starts biases at 0 and gains at 1, which would hide mistakes
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.pretrained_cfg["custom_load"] = False
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


def write_siglip(folder, **arguments):
    """The same with no class token, and attention pooling."""
    return write_backbone(folder, "vit_base_patch16_siglip_224", **arguments)


def write_blind(folder):
    """A backbone whose features say nothing about an image's colour."""
    from safetensors.torch import load_file, save_file

    file = write_backbone(folder) / "model.safetensors"
    weights = load_file(file)
    kernels = weights["patch_embed.proj.weight"]
    weights["patch_embed.proj.weight"] = kernels - kernels.mean(dim=(2, 3), keepdim=True)
    save_file(weights, file)
    return folder


def settings(shards, backbone, output, **more):
    """Config values by dotted key, for a run of a few seconds. In `more`, `__` is the dot."""
    return {
        "data.shards": str(shards),
        "data.cached_views": 3,
        "data.framing": "centre",
        "data.flip": True,
        "model.backbone": str(backbone),
        "model.image_size": 32,
        "model.classes": 4,
        "model.hidden_size": 32,
        "model.projection_size": 16,
        "objective.queue_rows": 48,
        "objective.queue_warmup_rows": 24,
        "train.epochs": 4,
        "train.batch_size": 12,
        "train.precision": "fp32",
        "export.precisions": [],
        "output": str(output),
    } | {key.replace("__", "."): value for key, value in more.items()}


def write_config(file, values):
    from newkind.trainer.config.loading import build_config

    file.write_text(build_config({}, values).model_dump_json())
    return file


def flags(values):
    return [part for key, value in values.items() for part in ("--set", f"{key}={_text(value)}")]


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def launcher(config, *launcher_flags, script=ROOT / "trainer" / "run.py"):
    """The command that trains under DeepSpeed's launcher."""
    port = [] if "--master_port" in launcher_flags else ["--master_port", free_port()]
    return [
        str(part)
        for part in (BIN / "deepspeed", *port, *launcher_flags, script, "--config", config)
    ]


def start(command, **environment):
    """Start a command in a process group of its own, with its output in one pipe."""
    return subprocess.Popen(
        [str(part) for part in command],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    """Wait for a process, check its status, and return what it printed."""
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    return output


def open_feed(values):
    """The config, the training set, the backbone's tail, and a feed that is not prepared yet."""
    from newkind.trainer.config.loading import build_config
    from newkind.trainer.prepare import inputs
    from newkind.trainer.prepare.auto import choose_feed
    from newkind.trainer.runtime.distributed import World

    config = build_config({}, values)
    data = inputs.open_training_set(config, inputs.open_shards(config.data), "none", world_size=1)
    prefix, tail = inputs.load_backbone(config.model)
    return config, data, tail, choose_feed(config, data, prefix, World())
