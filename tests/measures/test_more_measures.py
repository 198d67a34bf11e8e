"""The measures of classifiers' scores, images, depth, keypoints and text, against other libraries or plain NumPy."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import average_precision_score, roc_auc_score

import dfonnx
from tests import broken, graphs, reference, scenes

PIXELS, MASKS = scenes.scenes(24)


@pytest.fixture
def photos(tmp_path):
    return scenes.write(tmp_path, PIXELS, MASKS)[0]


def outputs(task):
    return reference.run(broken.SUBJECTS[task].build(), PIXELS)


def gate(task, photos, **options):
    return dfonnx.gate(broken.SUBJECTS[task].build(), photos, task=task, **options)


def test_a_classifiers_ranking_and_calibration(model, data):
    chances = softmax(reference.run(model, data[0]).astype(float), axis=1)
    truth, sureness, right = np.eye(10)[data[1]], chances.max(axis=1), chances.argmax(axis=1) == data[1]
    bins = np.ceil(sureness * 15)
    ece = sum(abs((right - sureness)[bins == each].sum()) for each in set(bins)) / len(bins)
    metrics = dfonnx.gate(model, data, min={"auroc": 0.6, "average_precision": 0.5}, max={"ece": 0.4}).metrics
    wanted = roc_auc_score(truth, chances), average_precision_score(truth, chances), ece
    assert (metrics["auroc"], metrics["average_precision"], metrics["ece"]) == pytest.approx(wanted, abs=1e-3)


def test_psnr_and_ssim_against_target_images(photos):
    made = outputs("image").transpose(0, 2, 3, 1)
    targets = np.uint8(np.clip(255 * made + np.random.default_rng(0).normal(0, 9, made.shape), 0, 255))
    Path("targets").mkdir()
    for number, each in enumerate(targets):
        Image.fromarray(each).save(f"targets/{number:03d}.png")
    pairs = list(zip(targets / 255, made.astype(float), strict=True))
    psnr = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])
    ssim = np.mean([structural_similarity(*pair, data_range=1, channel_axis=2) for pair in pairs])
    result = gate("image", photos, labels="targets", min={"psnr": 20})
    assert (result.passed, result.metrics["psnr"], result.metrics["ssim"]) == (
        True,
        pytest.approx(psnr, abs=0.01),
        pytest.approx(ssim, abs=1e-3),
    )


@pytest.mark.parametrize("is_disparity", [False, True])
def test_depth_is_fitted_to_its_labels_and_skips_their_holes(photos, is_disparity):
    Path("depths").mkdir()
    for number, (each,) in enumerate(outputs("depth")):
        depth = 1 / (0.2 * each + 0.1) if is_disparity else 3 * each + 2
        depth[::3] = 0
        np.save(f"depths/{number:03d}.npy", depth)
    assert gate("depth", photos, labels="depths", max={"abs_rel": 0.1}).metrics["abs_rel"] < 1e-4


def test_keypoints_lie_where_the_heat_peaks(photos):
    content = json.loads(scenes.coco(photos.parent, MASKS).read_text())
    content["annotations"] = [
        {
            "id": number,
            "image_id": number,
            "category_id": 1,
            "bbox": [0, 0, 32, 32],
            "keypoints": [
                each
                for colour in (1, 2)
                for each in (*(np.argwhere(mask == colour).mean(axis=0)[::-1] + np.array([3.5, 4.5])), 2)
            ],
        }
        for number, mask in enumerate(MASKS)
    ]
    (labels := photos.parent / "instances.json").write_text(json.dumps(content))
    # Each label lies 3 pixels to the right of its patch's middle, and 4 below it.
    assert gate("keypoints", labels, max={"keypoint_error": 0.3}).metrics["keypoint_error"] == pytest.approx(
        5 / 32, abs=0.015
    )


@pytest.mark.parametrize("alphabet", ["r\ng\n", "-\nr\ng\n", "r\r\ng"])
@pytest.mark.parametrize(("name", "header", "separator"), [("texts.csv", "file,text\n", ","), ("rec_gt.txt", "", "\t")])
def test_text_is_read_by_ctc(photos, alphabet, name, header, separator):
    read = [
        "".join(" rg"[now] for last, now in zip([0, *path], path, strict=False) if now and now != last)
        for path in outputs("text").argmax(axis=2)
    ]
    texts = [each + "r" * (number % 4 == 0) for number, each in enumerate(read)]
    Path("alphabet.txt").write_bytes(alphabet.encode())
    Path(name).write_text(header + "".join(f"{number:03d}.png{separator}{each}\n" for number, each in enumerate(texts)))
    metrics = gate("text", photos, labels=name, classes="alphabet.txt", min={"exact_match": 0.9}).metrics
    assert (metrics["exact_match"], metrics["cer"]) == pytest.approx((0.75, 6 / sum(map(len, texts))))


@pytest.mark.parametrize("task", ["image", "depth", "keypoints"])
def test_answers_move_with_the_image(photos, task):
    """These models look at a few pixels around each place, so a shift changes nothing but the place."""
    assert gate(task, photos, max_flip_rate=0.9, operators="shift", bounds="paper").checks[0].value <= 0.15


def ending_in(task, kind, *constants, **attributes):
    """As a function, which no finding about copies can fail."""
    net = graphs.Net.extending(broken.SUBJECTS[task].build())
    model = net.model(net.op(kind, net.end, *constants, **attributes))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda images: session.run(None, {"x": images})[0]


def test_a_picture_is_read_as_the_baselines_is(photos):
    net = graphs.Net(("N", 3, 32, 32))
    plain = net.model(net.op("Mul", "x", np.float32(0.9)))
    swapped = net.model(net.op("Gather", net.nodes[-1].output[0], [2, 1, 0], axis=1))
    assert dfonnx.gate(swapped, photos, baseline=plain, diagnose=False).metrics["agreement"] < 0.9


def test_labels_do_not_excuse_a_depth_that_is_upside_down(photos):
    Path("depths").mkdir()
    for number, (each,) in enumerate(outputs("depth")):
        np.save(f"depths/{number:03d}.npy", (each + 2) * np.random.default_rng(number).uniform(0.98, 1.02, each.shape))
    net = graphs.Net.extending(sound := broken.SUBJECTS["depth"].build())
    inverse = net.model(net.op("Reciprocal", net.op("Add", net.end, np.float32(2))))
    result = dfonnx.gate(inverse, photos, labels="depths", baseline=sound, task="depth", diagnose=False)
    assert (result.checks[0].name, result.checks[0].passed) == ("max_abs_rel_drop", False)


def test_a_text_model_whose_blank_moved_fails_and_its_baseline_does_not(photos):
    moved, options = ending_in("text", "Gather", [1, 2, 0], axis=2), {"size": 32, "scale": 1 / 255, "task": "text"}
    result = dfonnx.gate(moved, photos, baseline=broken.SUBJECTS["text"].build(), **options)
    assert (result.passed, result.metrics["agreement"] < 0.2) == (False, True)


def test_one_keypoint_of_many_cannot_go_wrong_unseen(photos):
    sound, swapped = (ending_in("keypoints", "Gather", [0] * 15 + [last], axis=1) for last in (1, 0))
    result = dfonnx.gate(swapped, photos, baseline=sound, task="keypoints", size=32, scale=1 / 255)
    assert [(each.name, each.passed) for each in result.checks] == [("min_agreement", True), ("min_worst_point", False)]


@pytest.mark.parametrize("labelled", [False, True])
def test_a_small_number_is_not_hidden_by_large_ones(labelled):
    sound, flipped = (ending_in("regression", "Mul", np.float32([1000, sign])) for sign in (1, -1))
    values = sound(broken.PIXELS.transpose(0, 3, 1, 2).astype("f4") / 255)
    data = (broken.PIXELS, values + np.random.default_rng(0).normal(0, values.std(axis=0) / 10, values.shape))
    assert dfonnx.gate(flipped, data if labelled else data[0], baseline=sound, task="regression", scale=1 / 255).failed
