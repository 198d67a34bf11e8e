"""Run a benchmark of docs/performance.md, and print its table as Markdown. Keep the machine otherwise idle.

    python tools/bench.py scan lenet5.onnx resnet20.onnx resnet50.onnx
    python tools/bench.py overhead dinov2/model.onnx
    python tools/bench.py profile lenet5.onnx resnet20.onnx
    python tools/bench.py gpu resnet20.onnx resnet50.onnx
    python tools/bench.py verdict ../shared
    python tools/bench.py segmenter ../shared
    python tools/bench.py gallery
    python tools/bench.py kernels
    python tools/bench.py report
    python tools/bench.py release OTHER_CHECKOUT lenet5.onnx resnet20.onnx
    python tools/bench.py detector yolov8n.onnx instances.json
    python tools/bench.py adequacy resnet20.onnx cifar10_test.npz mean=0.485,0.456,0.406 std=0.229,0.224,0.225

Unless data is given, models are float NCHW classifiers, and the images are generated.
Every time is a median of interleaved rounds.
"""

import argparse

from benchmarks import (
    adequacy,
    detection,
    gpu,
    kernels,
    release,
    report,
    scaling,
    scan,
    shares,
    slicing,
    variants,
    verdict,
)

BENCHMARKS = {
    "scan": scan.run,
    "overhead": scan.overhead,
    "profile": shares.run,
    "gpu": gpu.run,
    "kernels": kernels.run,
    "jpeg": scaling.jpeg,
    "memory": scaling.memory,
    "select": scaling.select,
    "fuzz": scaling.fuzz,
    "startup": scaling.startup,
    "huge": scaling.huge,
    "detector": detection.speed,
    "gate-memory": detection.memory,
    "report": report.run,
    "variants": variants.run,
    "release": release.run,
    "adequacy": adequacy.run,
    "verdict": verdict.run,
    "segmenter": verdict.segmenter,
    "slices": slicing.run,
    "gallery": report.gallery,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not args.models and args.benchmark not in ("kernels", "startup", "huge", "report", "gallery"):
        parser.error(f"{args.benchmark} needs at least one model")
    BENCHMARKS[args.benchmark](args.models, args.rounds)


if __name__ == "__main__":
    main()
