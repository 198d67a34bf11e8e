"""The other kinds of real model in ../shared, against the figures of their manifest, and the cases made from them."""

import json
import subprocess
import sys

import pytest

import dfonnx

WORDS = {"size": "32x320", "fit": "letterbox-corner", "pad_value": 128, "bgr": True, "mean": 0.5, "std": 0.5}
CIFAR = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "sample": 100}
PLAIN = {"scale": 1 / 255}


def figures(shared, name):
    models = json.loads((shared / "models/kinds/manifest.json").read_text())["models"]
    return next(each["figures"] for each in models if each["path"].endswith(f"{name}.onnx"))


@pytest.fixture
def make(shared):
    """Write these cases of ../shared/cases into the working folder."""
    return lambda *names: subprocess.run([sys.executable, shared / "cases/make.py", ".", *names], check=True)


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("kinds/yolo11n_pose_int8", "detection"),
        ("kinds/yunet_n_320", "detection"),
        ("kinds/deimv2_atto", "detection"),
        ("kinds/openseeface_lm0", "keypoints"),
        ("kinds/fsanet_1x1", "regression"),
        ("kinds/ppocr_en_rec", "text"),
        ("kinds/zero_dce_180x320", "image"),
        ("wild/super_resolution", "image"),
        ("kinds/tcmonodepth_192x320", "depth"),
    ],
)
def test_the_task_is_inferred(shared, model, task):
    assert dfonnx.inspect(shared / f"models/{model}.onnx").task == task


def test_rotated_boxes_have_the_manifests_ap_in_either_format(shared):
    model, tiles = shared / "models/kinds/yolov8_obb_slim_512.onnx", shared / "data/dota8"
    result = dfonnx.gate(model, tiles / "all.yaml", min_ap=1)
    assert result.metrics["ap"] == pytest.approx(figures(shared, "yolov8_obb_slim_512")[0]["mAP"], abs=0.005)
    yolo, dota = (
        dfonnx.gate(model, tiles / "images/val", labels=tiles / each, min_ap=1, allow_skipped=4)
        for each in ("labels/val", "labelTxt")
    )
    assert dota.metrics == pytest.approx(yolo.metrics, abs=0.005)


@pytest.mark.parametrize("labels", ["labels.csv", "rec_gt.txt"])
def test_the_reader_has_the_manifests_figures(shared, labels):
    kinds, words, wanted = shared / "models/kinds", shared / "data/words", figures(shared, "ppocr_en_rec")[0]
    options = WORDS | {"labels": words / labels, "classes": kinds / "ppocr_en_dict.txt"}
    metrics = dfonnx.gate(kinds / "ppocr_en_rec.onnx", words, min={"exact_match": 0.6}, **options).metrics
    assert (metrics["exact_match"], metrics["cer"]) == pytest.approx((wanted["exact_match"], wanted["CER"]), abs=0.01)


def test_deim_has_the_manifests_ap(shared):
    data, wanted = shared / "data/coco/instances.json", figures(shared, "deimv2_atto")[0]["mAP"]
    result = dfonnx.gate(shared / "models/kinds/deimv2_atto.onnx", data, min_ap=0.1, fit="stretch", **PLAIN)
    assert result.metrics["ap"] == pytest.approx(wanted, abs=0.005)


def test_instance_masks_have_the_manifests_ap(shared):
    model, data = shared / "models/detection/yolov8n_seg_320_dynint8.onnx", shared / "data/coco/instances.json"
    wanted = figures(shared, "yolov8n_seg_320_dynint8")[0]["mask"]["mAP"]
    assert dfonnx.gate(model, data, min={"mask_ap": 0.1}).metrics["mask_ap"] == pytest.approx(wanted, abs=0.005)


def test_keypoints_have_the_manifests_ap(shared):
    kinds = shared / "models/kinds"
    subprocess.run([sys.executable, kinds / "dequantize.py", kinds / "yolo11n_pose_int8.onnx", "twin.onnx"], check=True)
    wanted = figures(shared, "yolo11n_pose_int8")[3]["keypoints"]["AP"]
    result = dfonnx.gate("twin.onnx", shared / "data/coco_pose/data.yaml", min={"keypoint_ap": 0.2})
    assert result.metrics["keypoint_ap"] == pytest.approx(wanted, abs=0.02)  # by Ultralytics' validator


@pytest.mark.parametrize(
    ("cases", "baseline", "candidate", "data", "options", "words"),
    [
        ("pose_visibility", "pose", "pose_visibility", "coco/images", {"sample": 4}, "lacks a sigmoid"),
        ("pose_visibility pose_int8", "pose", "pose_int8", "coco/images", {"sample": 8}, "keypoints_QuantizeLinear"),
        ("unshuffle", "upscaler", "unshuffle", "coco/images", PLAIN | {"sample": 8}, "Node 'unshuffle'"),
        ("softmax_opset", "softmax_13", "softmax_12", "coco/images", PLAIN | {"sample": 3}, "node 'softmax'"),
        ("pad_folded", "pad_kept", "pad_folded", "fashion_test.npz", PLAIN | {"sample": 99}, "At node 'pool'"),
        ("relu_dropped", "ref", "relu_dropped", "fashion_test.npz", PLAIN | {"sample": 200}, "'/b2/Relu'"),
        ("epsilon", "epsilon", "epsilon_fp16", "fashion_test.npz", PLAIN | {"sample": 200}, "'norm/Clip'"),
        ("clipped", "large_variance", "clipped_fp16", "fashion_test.npz", PLAIN | {"sample": 99}, "input_var"),
        ("pool_baked", "pool_global", "pool_baked", "cifar10_test.npz", CIFAR, "size_baked"),
        ("nms_empty", "nms_sound", "nms_empty", "coco/images", {"sample": 4}, "empty_input"),
    ],
)
def test_a_case_fails_for_its_cause(shared, make, cases, baseline, candidate, data, options, words):
    make(*cases.split())
    result = dfonnx.gate(f"{candidate}.onnx", shared / "data" / data, baseline=f"{baseline}.onnx", **options)
    assert (result.passed, words in result.reason) == (False, True), result.reason


def test_deim_in_float16_passes(shared, make):
    make("float16_copies")
    baseline, photos = shared / "models/kinds/deimv2_atto.onnx", shared / "data/coco/images"
    assert dfonnx.gate("deimv2_fp16.onnx", photos, baseline=baseline, limit=24, **PLAIN).passed
