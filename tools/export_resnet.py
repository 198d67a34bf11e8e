"""Export an ImageNet ResNet from its Hugging Face weights, for the benchmarks.

    python tools/export_resnet.py resnet50.onnx [--depth 18]

Needs torch, huggingface_hub and safetensors. The model takes `--preset imagenet`.
"""

from __future__ import annotations

import argparse

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Block(nn.Module):
    """A residual block, with its parts named as in the published weights."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = width * 4 if bottleneck else width
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.depth = len(shapes)
        for number, (before, after, size, step) in enumerate(shapes, 1):
            self.add_module(f"conv{number}", nn.Conv2d(before, after, size, step, size // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(after))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.append(nn.Conv2d(inputs, self.outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(self.outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = y.relu() if number < self.depth else y
        return (y + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        channels = 64
        for stage, count in enumerate(STAGES[depth]):
            blocks = nn.Sequential()
            for position in range(count):
                block = Block(channels, 64 << stage, 2 if stage and not position else 1, depth >= 50)
                blocks.append(block)
                channels = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(channels, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        for stage in range(1, 5):
            x = getattr(self, f"layer{stage}")(x)
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--depth", type=int, choices=sorted(STAGES), default=50)
    args = parser.parse_args()
    model = ResNet(args.depth).eval()
    model.load_state_dict(load_file(hf_hub_download(f"timm/resnet{args.depth}.a1_in1k", "model.safetensors")))
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        args.output,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
