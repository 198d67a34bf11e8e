# tools/make_docs.py writes this file. Change dfonnx/settings or tools/generating, and run it again.
"""The function `dfonnx.gate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dfonnx.analyses.gating.command import gate as analysis
from dfonnx.api.running import public, run_analysis
from dfonnx.api.sources import DataSource, LabelSource, ModelOrFunction, Preprocess
from dfonnx.protocols import GateCheck, Operator
from dfonnx.results.shipping import GateResult
from dfonnx.settings.shared import PathLike, Progress


@public
def gate(
    model: ModelOrFunction,
    data: DataSource,
    *,
    min_accuracy: float | None = None,
    min_estimated_accuracy: float | None = None,
    min_class_accuracy: float | None = None,
    min_recall: float | Mapping[str, float] | None = None,
    min_specificity: float | Mapping[str, float] | None = None,
    min_ap: float | None = None,
    min_ap50: float | None = None,
    min_miou: float | None = None,
    min_mutated_accuracy: float | Mapping[str, float] | None = None,
    max_flip_rate: float | Mapping[str, float] | None = None,
    max_fuzz_rate: float | Mapping[str, float] | None = None,
    max_relative_fvs: float | Mapping[str, float] | None = None,
    min_coverage: Mapping[str, float] | None = None,
    baseline: ModelOrFunction | None = None,
    max_accuracy_drop: float | None = None,
    max_class_accuracy_drop: float | None = None,
    max_ap_drop: float | None = None,
    max_miou_drop: float | None = None,
    min_agreement: float | None = None,
    min_cosine: float | None = None,
    min_neighbour_overlap: float | None = None,
    regressions: PathLike | Sequence[PathLike] | None = None,
    queries: int | None = None,
    confident: bool = False,
    checks: Sequence[GateCheck] | None = None,
    allow_skipped: int = 0,
    allow: Sequence[str] | None = None,
    min_sqnr: float | None = None,
    baseline_options: Mapping[str, Any] | None = None,
    nac_threshold: float = 0.75,
    kmnc_bins: int = 100,
    tknc_top: int = 3,
    reference: DataSource | None = None,
    reference_labels: LabelSource | None = None,
    labels: LabelSource | None = None,
    class_map: PathLike | Mapping[str, str] | None = None,
    unlabelled: bool = False,
    label_offset: int = 0,
    limit: int | None = None,
    sample: int | None = None,
    bit_depth: int | None = None,
    strict: bool = False,
    seed: int = 0,
    bounds: str | None = None,
    operators: Sequence[str | Operator] | None = None,
    ranges: Mapping[str, Sequence[float]] | None = None,
    scheduler: str | None = None,
    config: PathLike | None = None,
    classes: PathLike | Sequence[str] | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool | None = None,
    preset: str | None = None,
    fit: str | None = None,
    resize: int | None = None,
    pad_value: int | None = None,
    size: int | str | Sequence[int] | None = None,
    channels: int | None = None,
    interpolation: str | None = None,
    preprocess: Preprocess | None = None,
    provider: str | None = None,
    session_option: Mapping[str, str] | None = None,
    input: Mapping[str, Any] | None = None,
    task: str | None = None,
    output: str | None = None,
    threshold: float | Sequence[float] | None = None,
    decoder: str | Callable[..., Any] | None = None,
    nms_iou: float | None = None,
    tolerance: float | Sequence[float] | None = None,
    layers: str | Sequence[int | str] | None = None,
    tap: str = "activation",
    tap_tensor: Sequence[str] | None = None,
    out: PathLike | None = None,
    force: bool = False,
    device: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    max_memory: int | str | None = None,
    progress: Progress | None = None,
) -> GateResult:
    """May this model ship?

    Args:
        model: The model: an ONNX file's path, its bytes or an `onnx.ModelProto`. It may also be a function from
            the input batch to the outputs, given `size` and `channels`. A function has no feature maps.
        data: The images: a path, an array, a pair of images and labels, a list of paths, or a `dfonnx.Dataset`,
            such as a PyTorch or Hugging Face data set.
        min_accuracy: Accuracy on the clean inputs.
        min_estimated_accuracy: Accuracy as estimated without labels, from a labelled `reference`.
        min_class_accuracy: The worst class's accuracy.
        min_recall: Recall of this class, or else the worst class's. Of two classes without names, that of class
            1. A dictionary by class, or one number for all.
        min_specificity: Specificity, for the same class or classes. A dictionary by class, or one number for
            all.
        min_ap: For detection: COCO's mean average precision.
        min_ap50: The same at an overlap of 0.5 alone.
        min_miou: For segmentation: the classes' mean intersection over union.
        min_mutated_accuracy: Accuracy on mutants. A dictionary by operator, or one number for all.
        max_flip_rate: The share of mutants that change the answer. A dictionary by operator, or one number for
            all.
        max_fuzz_rate: The share of seed images that fuzzing breaks. A dictionary by operator, or one number for
            all.
        max_relative_fvs: The worst map's relative score. A dictionary by operator, or one number for all.
        min_coverage: Coverage of the data. A dictionary by criterion.
        baseline: The model to compare with.
        max_accuracy_drop: Accuracy lost against the baseline, absolute.
        max_class_accuracy_drop: Accuracy that the worst class loses against the baseline.
        max_ap_drop: AP lost against the baseline, absolute.
        max_miou_drop: mIoU lost against the baseline, absolute.
        min_agreement: The share of answers equal to the baseline's. For boxes their F1, and for masks their
            mIoU.
        min_cosine: For embeddings: the first percentile of each image's cosine with the baseline's.
        min_neighbour_overlap: For embeddings: the mean share of an image's 10 nearest neighbours that the
            baseline has too.
        regressions: None of this run's saved failures may still fail.
        queries: For `max_fuzz_rate`: mutants to try. Default 5 for each seed image.
        confident: Require each whole 95% interval to pass.
        checks: Your own thresholds, each an object that fits `dfonnx.GateCheck`.
        allow_skipped: How many unreadable or missing images to tolerate.
        allow: Pass despite this kind of finding: training_mode, random, batch, double_softmax, constant,
            float16_overflow, saturation, output_scale, output_kind, output_differs, output_order.
        min_sqnr: A map under this is damaged. Default 40 for float models. A quantized one goes by agreement.
        baseline_options: The options that differ for the baseline, like [baseline] in dfonnx.toml. Keys:
            preset, scale, mean, std, bgr, fit, resize, pad_value, size, interpolation, channels, preprocess,
            output, input, threshold, decoder, provider, session_option, tap_tensor.
        nac_threshold: NAC's activation threshold. Default 0.75.
        kmnc_bins: KMNC's bins for each unit. Default 100.
        tknc_top: TKNC's units for each layer. Default 3.
        reference: Known data, apart from `data`, to compare with or to learn from. For drift, a saved profile
            will do.
        reference_labels: The reference's labels, where it has none of its own.
        labels: A table of file and label, an array, or a labelling tool's export.
        class_map: For boxes: a table from the labels' class names to the model's.
        unlabelled: Ignore the data's own labels and folder names.
        label_offset: Added to each label.
        limit: Use the first N inputs. In gate, repair, requantize and adapt it means `sample`.
        sample: Use N inputs, drawn at random and spread over the classes.
        bit_depth: The bits that 16-bit or float images really use.
        strict: Stop at an unreadable image, instead of skipping it.
        seed: The random seed, which fixes every random choice of a run.
        bounds: Mutation ranges. Default mild for fuzz and gate, otherwise paper. One of: paper, mild.
        operators: Mutation operators (shift, rotate, shear, scale, contrast, brightness, blur, elastic,
            occlusion, fog, rain, defocus_blur, motion_blur, shot_noise, gaussian_noise, impulse_noise,
            saturation, gamma, pixelate, jpeg) or groups (basic, photometric, camera, all). Your own
            `dfonnx.Operator` may stand in place of a name.
        ranges: One operator's range. A dictionary by operator, of (low, high).
        scheduler: Send the work to this Dask scheduler.
        config: A settings file. Other options win over it. The command line's default is ./dfonnx.toml.
        classes: Class names, in output order.
        scale: Input is (pixel * scale - mean) / std. With none of the three, the model's own files or your
            labels decide.
        mean: Subtracted after scaling, in the model's channel order.
        std: Divided by after the mean, in the model's channel order.
        bgr: The model takes blue, green, red.
        preset: Resize to 256 and crop, with ImageNet's mean and std. One of: imagenet.
        fit: How images meet the input. Default: as the model declares, or the labels show, or else stretch. One
            of: stretch, crop, letterbox, letterbox-corner.
        resize: The shorter side before the centre crop.
        pad_value: The letterbox's grey level. Default 0.
        size: The input size, where the model leaves it open.
        channels: The input's channels, where the model leaves them open.
        interpolation: The resize filter. Default bilinear. One of: bilinear, bicubic, nearest.
        preprocess: A function from a uint8 NHWC batch at the input's size, after mutation, to the model's
            input. It takes the place of `scale`, `mean`, `std` and `bgr`.
        provider: The ONNX Runtime execution provider, such as OpenVINO.
        session_option: An ONNX Runtime session entry (a key with a dot), or an option of the provider. A
            dictionary by key.
        input: Fix an extra input to a number, a list or a .npy file. A dictionary by name.
        task: What counts as a changed answer; inferred by default. One of: embedding, detection, segmentation,
            binary, regression, multilabel, classification, tensor.
        output: The output that holds the answer.
        threshold: The probability to cross, or one a class: default 0.5. For detection, the score that counts:
            default 0.25. For an embedding, the cosine under which it has changed: default 0.9.
        decoder: How a detector's outputs become boxes: yolo, yolov5, yolox, nanodet, detr, rows, boxes-scores,
            nms, or FILE.py:FUNCTION. Inferred by default.
        nms_iou: The overlap that suppresses a box. Default 0.65.
        tolerance: How far a regression (absolute) or a tensor (relative) may move.
        layers: Layers by index, range (2-5) or name pattern.
        tap: Take maps after the layer's own operations, or raw. One of: activation, conv. Default "activation".
        tap_tensor: Also treat the tensors of this name or pattern as layers.
        out: The folder to save the run in.
        force: Replace a file that dfonnx did not write, or a model or labels edited since it did.
        device: Where the model runs. auto keeps a quantized one on the CPU. One of: auto, cpu, cuda. Default
            "auto".
        threads: Threads to use. Default: every core that the process may use.
        batch_size: Images in a batch. Default: what fits the CPU's cache, or the GPU's memory.
        max_memory: Bound the batch buffers, such as 512MB.
        progress: Called with a step's name, the work done and the total, as work goes on.

    Returns:
        The `GateResult`, which adds `passed`, `reason`, `checks`, `baseline`, `origin`, `findings`,
        `breakdown`, `outputs`, `no_verdict` to the fields of every `Result`.

    Raises:
        SettingsError: An option or a settings file is wrong.
        ModelError: The model cannot be read, run or used for what was asked.
        DataError: The images, labels, class names or saved run cannot be read, or do not fit the model.
        PlatformError: The environment failed: the GPU, the cluster or the disk.
    """
    return run_analysis("gate", analysis, locals())
