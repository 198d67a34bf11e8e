"""Objects with keypoints, masks or an angle, their labels, and the heads of face detectors and RT-DETR."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

import dfonnx
from dfonnx.tasks.decoders.candidates import detect
from dfonnx.tasks.decoders.choosing import chosen
from tests import graphs, heads

BOX, POINTS = np.array([20.0, 12, 52, 44]), np.array([[28.0, 22], [44, 22], [36, 30], [30, 37], [42, 37]])
CENTRE, SIDES = (BOX[:2] + BOX[2:]) / 2, BOX[2:] - BOX[:2]
CELL, STRIDE = np.array([2, 1]), 16
PLACE = CELL[1] * heads.WIDTH // STRIDE + CELL[0]


def levels(width, row, per_cell=1):
    arrays = {each: np.zeros((per_cell * heads.HEIGHT * heads.WIDTH // each**2, width), "f4") for each in heads.STRIDES}
    arrays[STRIDE][per_cell * PLACE + per_cell - 1] = np.ravel(row)
    return arrays


def yunet():
    rows = {
        "cls": [0.81],
        "obj": [1],
        "bbox": [*CENTRE / STRIDE - CELL, *np.log(SIDES / STRIDE)],
        "kps": POINTS / STRIDE - CELL,
    }
    return {f"{kind}_{at}": each for kind, row in rows.items() for at, each in levels(np.size(row), row).items()}


def scrfd():
    rows = [0.9], np.abs(BOX / STRIDE - np.tile(CELL, 2)), POINTS / STRIDE - CELL
    return {f"{np.size(row)}_{at}": each for row in rows for at, each in levels(np.size(row), row, 2).items()}


def retinaface():
    priors = [
        ((x + 0.5) * step, (y + 0.5) * step, side)
        for step, sides in zip(heads.STRIDES, ((16, 32), (64, 128), (256, 512)), strict=True)
        for y, x, side in product(range(heads.HEIGHT // step), range(heads.WIDTH // step), sides)
    ]
    row = priors.index((40, 24, 64))
    scores, boxes, points = np.tile([1.0, 0], (len(priors), 1)), np.zeros((len(priors), 4)), np.zeros((len(priors), 10))
    scores[row], points[row] = (0.1, 0.9), np.ravel((POINTS - (40, 24)) / 6.4)
    boxes[row] = *(CENTRE - (40, 24)) / 6.4, *np.log(SIDES / 64) / 0.2
    return {"loc": boxes, "conf": scores, "landms": points}


@pytest.mark.parametrize("build", [yunet, scrfd, retinaface])
def test_a_face_head_gives_its_planted_face(build):
    decoder = chosen(heads.clues(build()))
    (row,), scores, _ = detect(decoder, build(), 0.01, 0.65)
    assert (decoder.name, scores.tolist()) == (build.__name__, [pytest.approx(0.9)])
    np.testing.assert_allclose([*row[:4], *row[4:].reshape(5, 3)[:, :2].ravel()], [*BOX, *POINTS.ravel()], atol=1e-3)


def test_rt_detrs_queries_need_no_nms():
    table = np.hstack([np.full((300, 4), 0.3), np.full((300, 3), 1e-3)]).astype("f4")
    table[[5, 9], :4], table[[5, 9], 6] = heads.centred(BOX[None]) / heads.SIDES, (0.9, 0.8)
    decoder = chosen(heads.clues({"output0": table}))
    boxes, _, classes = detect(decoder, {"output0": table}, 0.01, 0.65)
    assert (decoder.name, classes.tolist()) == ("rt-detr", [2, 2])
    np.testing.assert_allclose(boxes, [BOX, BOX], atol=1e-3)


SIDE, COUNT = 64, 20
SQUARE = np.array([[20.0, 12], [52, 12], [52, 44], [20, 44]])
ANGLE = 0.5
TURNED = CENTRE + (SQUARE - CENTRE) * (1, 0.5) @ np.array(
    [[np.cos(ANGLE), np.sin(ANGLE)], [-np.sin(ANGLE), np.cos(ANGLE)]]
)


def ultralytics(task, extra, sides=SIDES):
    """Its one object never moves, and its score follows the image."""
    net, table = graphs.Net((1, 3, SIDE, SIDE)), np.zeros((1, 5 + len(extra), 84))
    table[0, :4] = np.array([[32, 32, 8, 8]]).T
    table[0, :, 30] = *CENTRE, *sides, 0.5, *extra
    light = net.op("Reshape", net.op("ReduceMean", "x"), [1, 1, 1])
    outputs = [
        net.op(
            "Add",
            table,
            net.op("Mul", light, 0.4 * (table == 0.5) * (np.arange(table.shape[1]) == 4)[:, None]),
            into="output0",
        )
    ]
    if task == "segment":
        planes = np.full((1, 32, 16, 16), -5.0)
        planes[0, 0, 3:11, 5:9] = 5  # the left half of the box
        outputs.append(net.op("Add", planes, net.op("Mul", light, np.float32(0)), into="output1"))
    model = net.model(*outputs)
    for key, value in {"task": task, "names": "{0: 'thing'}", "kpt_shape": "[5, 3]"}.items():
        if key != "kpt_shape" or task == "pose":
            model.metadata_props.add(key=key, value=value)
    return model


def pose(shift=0):
    return ultralytics("pose", np.column_stack([POINTS + shift, np.full(5, 0.9)]).ravel())


def labelled(line):
    for folder in ("images", "labels"):
        Path(folder).mkdir(exist_ok=True)
    for number, pixels in enumerate(graphs.images(COUNT, (SIDE, SIDE, 3))):
        Image.fromarray(pixels).save(f"images/{number}.png")
        Path(f"labels/{number}.txt").write_text(line + "\n")
    return {"data": "images", "labels": "labels"}


def coco(**details):
    labelled("")
    images = [{"id": each, "file_name": f"{each}.png", "width": SIDE, "height": SIDE} for each in range(COUNT)]
    objects = [
        {"id": each, "image_id": each, "category_id": 1, "bbox": [20, 12, 32, 32], **details} for each in range(COUNT)
    ]
    Path("coco.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "thing"}]})
    )
    return {"data": "images", "labels": "coco.json"}


def words(values):
    return " ".join(map(str, np.ravel(values)))


def measured(model, name, data):
    return dfonnx.gate(model, **data, min={name: 1}).metrics[name]


def test_keypoints_are_measured_against_either_format():
    seen = np.column_stack([POINTS, np.full(5, 2)])
    for make in (
        lambda: labelled(f"0 {words([CENTRE / SIDE, SIDES / SIDE])} {words(seen / (SIDE, SIDE, 1))}"),
        lambda: coco(keypoints=seen.ravel().tolist(), area=1024),
    ):
        assert (measured(pose(), "keypoint_ap", make()), measured(pose(15), "keypoint_ap", make())) == (1, 0)


def test_masks_are_measured_against_polygons_and_run_lengths():
    half, region = np.minimum(SQUARE, (36, 44)), np.zeros((SIDE, SIDE), "u1", order="F")
    region[12:44, 20:36] = 1
    runs = rle.encode(region) | {"counts": rle.encode(region)["counts"].decode()}
    model, empty = (ultralytics("segment", np.eye(32)[at]) for at in (0, 1))
    for make in (
        lambda: labelled(f"0 {words(half / SIDE)}"),
        lambda: coco(segmentation=[half.ravel().tolist()]),
        lambda: coco(segmentation=runs),
    ):
        assert (measured(model, "mask_ap", make()), measured(empty, "mask_ap", make())) == (1, 0)


@pytest.mark.parametrize("line", [f"0 {words(TURNED / SIDE)}", f"gsd:0.1\n{words(TURNED)} thing 0"])
def test_rotated_boxes_are_measured_by_their_polygons(line):
    turned, mirrored = (ultralytics("obb", [angle], (32, 16)) for angle in (ANGLE, -ANGLE))
    assert (measured(turned, "ap", labelled(line)), measured(mirrored, "ap", labelled(line)) < 0.15) == (1, True)


@pytest.mark.parametrize(
    ("sound", "spoilt"),
    [
        (f"0 0.5 0.5 0.5 0.5 {words([[0.5, 0.5, 2]] * 5)}", f"0 0.5 0.5 0.5 0.5 {words([[28, 22, 2]] * 5)}"),
        (f"{words(TURNED)} thing 0", "1 2 3 4 5 6 7 thing 0"),
    ],
)
def test_a_broken_label_is_named_with_its_file_and_line(sound, spoilt):
    data = labelled(sound)
    Path("labels/7.txt").write_text(f"{sound}\n{spoilt}\n")
    with pytest.raises(dfonnx.DataError, match=r"7\.txt.*line 2"):
        dfonnx.gate(pose(), **data, min_ap=0.5)


def test_moved_keypoints_fail_where_the_boxes_agree():
    result = dfonnx.gate(pose(9), labelled("")["data"], unlabelled=True, baseline=pose())
    assert (result.passed, result.metrics["agreement"], "keypoints" in result.reason) == (False, 0, True)
