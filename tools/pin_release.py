"""Run a release of dfonnx, and store what tests/test_release.py holds later versions to.

    PYTHONPATH=RELEASE:RELEASE/kernels:. python tools/pin_release.py tests/saved/VERSION

RELEASE is a checkout of that release. The folder must be new: what a release did is never recorded again.
"""

import contextlib
import inspect
import json
import shutil
import sys
from importlib import resources
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import onnx
from click.testing import CliRunner
from PIL import Image

import dfonnx
from dfonnx.cli.commands import group
from tests import graphs, release
from tests.release import ON_CPU

ASSETS = Path(dfonnx.__file__).parent / "assets"
MODEL, DATA = "assets/fashion_cnn.onnx", "assets/fashion_1000.npz"
# Only the first layer is shown, where a list of all 80 maps would be most of a run's size.
SMALL: dict[str, Any] = {"limit": 6, "layers": ["0"], "scale": 1 / 255, **ON_CPU}
BRIEF_REPAIR: dict[str, Any] = {"epochs": 1, "holdout": 0.4, "max_accuracy_drop": 0.2, **ON_CPU}


def write_json(name: str, content: object) -> None:
    Path(name).write_text(json.dumps(content, indent=0) + "\n", encoding="utf-8")


def copy_assets() -> None:
    """Under relative names, so that no run records a path of this machine."""
    Path("assets").mkdir()
    shutil.copy(ASSETS / "fashion_cnn.onnx", MODEL)
    with np.load(ASSETS / "fashion_1000.npz") as file:
        np.savez(DATA, images=file["images"][:12], labels=file["labels"][:12])
        np.savez("assets/train.npz", images=file["images"][:200], labels=file["labels"][:200])
    damaged = graphs.with_weight(MODEL, "Conv", 0, lambda weights: weights[:3].fill(0))
    onnx.save(damaged, "assets/damaged.onnx")


def run_commands() -> list[Any]:
    few_images = SimpleNamespace(files=lambda _: Path(), as_file=resources.as_file)
    with mock.patch("dfonnx.commands.demo.run.resources", few_images):
        demo = dfonnx.demo(out="runs/demo", **ON_CPU)
    damaged = "assets/damaged.onnx"
    limits = {"min_accuracy": 0.5, "min_agreement": 0.99, "max_flip_rate": 0.5}
    return [
        demo,
        dfonnx.init(MODEL, DATA, to="dfonnx.toml", out="runs/init", **ON_CPU),
        dfonnx.inspect(MODEL, out="runs/inspect", **ON_CPU),
        dfonnx.expose(MODEL, to="assets/exposed.onnx", out="runs/expose", **ON_CPU),
        dfonnx.scan(MODEL, DATA, impact=2, out="runs/scan", **SMALL),
        dfonnx.select(MODEL, DATA, budget=4, audit=2, out="runs/select", **SMALL),
        dfonnx.coverage(MODEL, DATA, out="runs/coverage", **SMALL),
        dfonnx.fuzz(MODEL, DATA, bounds="paper", std=[0.9], out="runs/fuzz", **SMALL),
        dfonnx.fuzz(MODEL, DATA, bounds="paper", baseline=damaged, out="runs/fuzz-baseline", **SMALL),
        dfonnx.replay(MODEL, "runs/fuzz", out="runs/replay", **ON_CPU),
        dfonnx.attack(MODEL, DATA, top=1, steps=20, out="runs/attack", **SMALL),
        dfonnx.compare(MODEL, damaged, DATA, out="runs/compare", **SMALL),
        dfonnx.gate(damaged, DATA, baseline=MODEL, out="runs/gate", **limits, **SMALL),
        dfonnx.repair(MODEL, "assets/train.npz", to="assets/repaired.onnx", out="runs/repair", **BRIEF_REPAIR),
    ]


def run_partial() -> None:
    def stop_midway(step: str, done: int, total: int) -> None:
        if step == "Fuzzing" and done >= total // 4:
            raise KeyboardInterrupt

    with contextlib.suppress(dfonnx.Interrupted):
        dfonnx.fuzz(MODEL, DATA, progress=stop_midway, out="runs/fuzz-partial", **release.PARTIAL_RUN)


def run_tasks() -> None:
    images = graphs.images(4)
    tasks = {
        "binary": (brighter_than([images.mean()]), {}),
        "multilabel": (brighter_than([0.8 * images.mean(), images.mean(), 1.2 * images.mean()]), {}),
        "regression": (graphs.classifier(outputs=2), {"tolerance": 0.05}),
        "tensor": (graphs.classifier(), {"tolerance": 0.05}),
    }
    for task, (model, options) in tasks.items():
        onnx.save(model, f"{task}.onnx")
        search = {"bounds": "paper", "queries": 200, "out": f"runs/fuzz-{task}"}
        dfonnx.fuzz(f"{task}.onnx", images, task=task, **search, **options, **ON_CPU)


def brighter_than(greys: list[float]) -> onnx.ModelProto:
    """Says whether an image is brighter than each grey level. Random weights would always give one answer."""
    net = graphs.Net()
    level = net.op("Flatten", net.op("GlobalAveragePool", "x"))
    logit = net.op("Mul", net.op("Sub", level, np.array(greys) / 255), 20.0)
    return net.model(net.op("Sigmoid", logit))


def record_mutants() -> None:
    coarse = graphs.images(2, (6, 6, 3), seed=1)
    sources = [Image.fromarray(image).resize((16, 16), Image.Resampling.BICUBIC) for image in coarse]
    np.save("colours.npy", np.array(sources))
    shape = ("N", 3, 16, 16)
    net = graphs.Net(shape)
    onnx.save(net.model(net.op("Flatten", "x")), "mirror.onnx")
    onnx.save(graphs.classifier(shape), "colours.onnx")
    parameters, pixels, scores = {}, {}, {}
    for bounds in release.BOUNDS:
        for mixture in release.MIXTURES:
            key = f"{bounds}-{mixture}"
            parameters[key], pixels[key] = release.first_mutants(Path(), bounds, mixture)
            shutil.rmtree(f"mutants-{key}")
        for name, operators in release.SCANNED.items():
            scores[f"{bounds}-{name}"] = release.scan_scores(Path(), bounds, operators)
    write_json("mutants.json", {"parameters": parameters, "scores": scores})
    np.savez_compressed("mutants.npz", **pixels)


def record_surface(results: list[Any]) -> None:
    public = {name: getattr(dfonnx, name) for name in dfonnx.__all__}
    functions = {name: release.arguments(each) for name, each in public.items() if inspect.isfunction(each)}
    commands = {name: release.usage(CliRunner().invoke(group, [name, "--help"]).output) for name in group.commands}
    fields = {result.command: sorted(release.fields(type(result))) for result in results}
    fields["doctor"] = sorted(release.fields(type(dfonnx.doctor())))
    write_json("surface.json", {"names": list(public), "functions": functions, "commands": commands, "fields": fields})


def main(folder: Path) -> None:
    folder.mkdir()
    with contextlib.chdir(folder):
        copy_assets()
        record_surface(run_commands())
        run_partial()
        run_tasks()
        record_mutants()
        shutil.rmtree("assets")
        for page in Path().rglob("report.html"):
            page.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
