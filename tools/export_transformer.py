"""Export a vision transformer from Hugging Face to a folder, laid out as Optimum writes it.

    python tools/export_transformer.py google/vit-base-patch16-224 vit/
    python tools/export_transformer.py facebook/dinov2-small dinov2/ --exporter dynamo

The folder gets model.onnx, config.json and preprocessor_config.json. The TorchScript exporter writes opset 14, in which
LayerNorm and GELU are in pieces, and the dynamo exporter opset 20, in which they are whole. With `--opset 23` it writes
attention whole too. Needs torch and transformers, and onnxscript for the dynamo exporter.
"""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

OPSETS = {"torchscript": 14, "dynamo": 20}
# By the end of the architecture's name.
OUTPUTS = {
    "ForImageClassification": ["logits"],
    "ForObjectDetection": ["logits", "pred_boxes"],
    "Model": ["last_hidden_state", "pooler_output"],
}


class Wrapper(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, outputs: list[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(pixel_values=pixel_values)
        return tuple(result[name] for name in self.outputs)


def load(name: str) -> torch.nn.Module:
    architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
    return getattr(transformers, architecture).from_pretrained(name).eval()


def export(name: str, folder: Path, exporter: str = "torchscript", opset: int | None = None, size: int = 224) -> Path:
    model = load(name)
    outputs = next((names for end, names in OUTPUTS.items() if type(model).__name__.endswith(end)), None)
    if outputs is None:
        raise SystemExit(f"{name} is a {type(model).__name__}. Give a classifier, a detector or a bare encoder.")
    folder.mkdir(parents=True, exist_ok=True)
    if exporter == "dynamo":
        options = {"dynamic_shapes": [{0: torch.export.Dim("batch_size")}], "external_data": False}
    else:
        options = {"dynamic_axes": {each: {0: "batch_size"} for each in ("pixel_values", *outputs)}}
    with torch.no_grad():
        torch.onnx.export(
            Wrapper(model, outputs).eval(),
            (torch.zeros(2, 3, size, size),),  # the dynamo exporter takes a batch of one to be fixed
            folder / "model.onnx",
            input_names=["pixel_values"],
            output_names=outputs,
            opset_version=opset or OPSETS[exporter],
            dynamo=exporter == "dynamo",
            **options,
        )
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(name, file), folder / file)
    return folder / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=OPSETS, default="torchscript")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--size", type=int, default=224, help="the side of the input, in pixels")
    args = parser.parse_args()
    print(export(args.name, args.folder, args.exporter, args.opset, args.size))


if __name__ == "__main__":
    main()
