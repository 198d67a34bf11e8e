"""Train the demo's model and pack its images.

    apt-get install dataset-fashion-mnist
    python tools/train_demo.py /usr/share/datasets/fashion-mnist dfonnx/assets

Needs torch. There is no augmentation, so that the demo has weaknesses to find.
"""

from __future__ import annotations

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

from experiments.requantizing import quantize

EPOCHS, BATCH, DEMO_IMAGES = 4, 128, 1000


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def network() -> nn.Sequential:
    model, before = nn.Sequential(), 1
    for number, after in enumerate((16, 32, 32), 1):
        model.add_module(f"conv{number}", nn.Conv2d(before, after, 3, padding=1))
        model.add_module(f"norm{number}", nn.BatchNorm2d(after))
        model.add_module(f"relu{number}", nn.ReLU())
        model.add_module(f"pool{number}", nn.MaxPool2d(2))
        before = after
    model.add_module("flatten", nn.Flatten())
    model.add_module("classes", nn.Linear(before * 3 * 3, 10))
    return model


def miscalibrate(assets: Path) -> None:
    """An int8 copy with a common mistake: it is calibrated on levels from 0 to 255, where the model takes 0 to 1."""
    with np.load(assets / "fashion_1000.npz") as file:
        levels = file["images"][:100].transpose(0, 3, 1, 2).astype(np.float32)
    source, target = (str(assets / name) for name in ("fashion_cnn.onnx", "fashion_cnn_int8.onnx"))
    quantize(source, target, [{"image": levels}], per_channel=True, reduce_range=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of Fashion-MNIST's four IDX files")
    parser.add_argument("assets", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    images, labels = read_split(args.source, "train")
    x, y = torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels)
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=EPOCHS * -(-len(x) // BATCH))
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
    torch.onnx.export(
        model.eval(),
        (x[:1],),
        args.assets / "fashion_cnn.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    images, labels = read_split(args.source, "t10k")
    np.savez_compressed(args.assets / "fashion_1000.npz", images=images[:DEMO_IMAGES], labels=labels[:DEMO_IMAGES])
    miscalibrate(args.assets)


if __name__ == "__main__":
    main()
