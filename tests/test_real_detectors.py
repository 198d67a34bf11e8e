"""The real detectors and segmenters in ../shared, against the figures that pycocotools gave on independent decoders."""

import json

import pytest

import dfonnx

YOLOX = {"bgr": True, "scale": 1, "fit": "letterbox-corner", "pad_value": 114}
RECIPES = {
    "yolov8n_320": {},
    "yolov5n_320": {"fit": "letterbox", "pad_value": 114},
    "yolox_nano": YOLOX,
    "yolox_nano_nms4": YOLOX,
    "yolox_nano_rows7": YOLOX,
    "nanodet_m_320": {"bgr": True, "scale": 1, "mean": (103.53, 116.28, 123.675), "std": (57.375, 57.12, 58.395)},
    "ssd_mobilenet_v1_nms": {},
}


def figure(shared, name, key):
    models = json.loads((shared / "models/detection/manifest.json").read_text())["models"]
    return next(entry["figures"][0][key] for entry in models if entry["path"] == f"{name}.onnx")


@pytest.mark.parametrize("name", RECIPES)
def test_a_detectors_ap_is_the_manifests(shared, name):
    model, data = shared / f"models/detection/{name}.onnx", shared / "data/coco/instances.json"
    result = dfonnx.gate(model, data, min_ap=0.1, **RECIPES[name])
    assert result.passed
    assert result.checks[0].value == pytest.approx(figure(shared, name, "mAP"), abs=0.005)


@pytest.mark.parametrize(
    ("name", "masks", "options"),
    [("deeplabv3_257", "masks_voc21", {"mean": 0.5, "std": 0.5}), ("selfie_segmentation", "masks_person", {})],
)
def test_a_segmenters_miou_is_the_manifests(shared, name, masks, options):
    model, coco = shared / f"models/detection/{name}.onnx", shared / "data/coco"
    result = dfonnx.gate(model, coco / "images", labels=coco / masks, min_miou=0.1, **options)
    assert result.metrics["miou"] == result.checks[0].value == pytest.approx(figure(shared, name, "mIoU"), abs=0.005)
