"""The trip to a device and back, with plain ONNX Runtime as the device."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dfonnx
from tests import reference, scenes


def run_on_device(model, save=None, folder="device"):
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString())
    for path in Path(folder, "inputs").iterdir():
        values, target = (
            session.run(None, {session.get_inputs()[0].name: np.load(path)}),
            Path(folder, "outputs", path.stem),
        )
        if save:
            save(target, *values)
        elif len(values) == 1:
            np.save(target, values[0])
        else:
            np.savez(target, **{each.name: value for each, value in zip(session.get_outputs(), values, strict=True)})


def raw(change):
    return lambda target, values: change(values).tofile(f"{target}.bin")


def figures(result):
    return {name: value for name, value in result.metrics.items() if name not in ("latency_ratio", "size_ratio")}


@pytest.fixture
def dumped(model, data):
    result = dfonnx.dump(model, data, to="device")
    run_on_device(model)
    return result


@pytest.fixture
def masks():
    """A segmenter and its images, dumped."""
    pixels = scenes.scenes(24)[0]
    dfonnx.dump(segmenter := scenes.segmenter(), pixels, to="device")
    return segmenter, pixels


def test_the_inputs_are_what_the_model_takes(dumped, data):
    inputs = np.stack([np.load(f"device/inputs/{each.name}.npy") for each in dumped.images])
    np.testing.assert_allclose(inputs, data[0].reshape(-1, 1, 1, 28, 28) / 255, rtol=1e-6)


def test_a_classifiers_outputs_give_the_models_figures(dumped, model, data):
    accuracy = np.mean(reference.run(model, data[0]).argmax(axis=1) == data[1])
    assert dfonnx.gate("device", data, min_accuracy=0.6).clean_accuracy == accuracy
    own, theirs = (dfonnx.gate(each, data, baseline=model) for each in ("device", model))
    assert (own.passed, own.warnings, figures(own)) == (True, [], pytest.approx(figures(theirs)))
    compared = dfonnx.compare(model, "device", data, out="run")
    assert (compared.agreement, compared.mutated_agreement, dfonnx.render("run").agreement) == (1, None, 1)


def test_a_detectors_outputs_give_the_models_figures(tmp_path):
    pixels, masks = scenes.scenes(24)
    scenes.write(tmp_path, pixels, masks)
    detector, labels, names = scenes.detector(shift=1.5), scenes.coco(tmp_path, masks), scenes.NAMES[1:]
    dfonnx.dump(detector, labels, to="device", decoder="boxes-scores", classes=names)
    run_on_device(detector)
    own = dfonnx.gate("device", labels, min_ap=0.2, classes=names)
    assert own.metrics == dfonnx.gate(detector, labels, min_ap=0.2, decoder="boxes-scores", classes=names).metrics


def test_a_device_that_answers_otherwise_fails(model, data):
    dfonnx.dump(model, data, to="device")
    run_on_device(model, lambda target, values: np.save(target, np.roll(values, 1)))
    assert dfonnx.gate("device", data[0], baseline=model).failed


def test_the_baseline_is_fed_as_the_dump_was(bare_model, data):
    dfonnx.dump(bare_model, data[0][:30], to="device", scale=1 / 255)
    run_on_device(bare_model)
    assert dfonnx.gate("device", data[0][:30], baseline=bare_model).metrics["noise_ratio"] == 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "lacks the outputs of 1 images"),
        (lambda path: os.utime(path, (0, 0)), "stale"),
        (lambda path: np.save(path, np.zeros((1, 11), "f4")), r"shape \[1, 11\], not \[1, 10\]"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "cannot be read|damaged"),
        (lambda path: np.save(path, np.array([{}])), "pickled"),
        (lambda path: shutil.copy(path, path.with_suffix(".bin")), "has both"),
    ],
)
def test_a_bad_file_is_refused_by_name(dumped, data, spoil, cause):
    spoil(Path(f"device/outputs/{dumped.images[7].name}.npy"))
    with pytest.raises(dfonnx.DataError, match=cause) as refusal:
        dfonnx.gate("device", data, min_accuracy=0.6)
    assert dumped.images[7].name in str(refusal.value)


def test_the_outputs_of_an_earlier_dump_are_stale_and_stay(dumped, model, data):
    dfonnx.dump(model, data, to="device")
    assert dfonnx.gate("device", data, min_accuracy=0.6).passed
    dfonnx.dump(model, data, to="device", scale=1 / 128)
    with pytest.raises(dfonnx.DataError, match="stale files of another dump"):
        dfonnx.gate("device", data, min_accuracy=0.6)
    assert len(os.listdir("device/inputs")) == len(os.listdir("device/outputs")) == len(data[0])


def test_other_images_are_refused_by_name(dumped, data):
    pixels = data[0].copy()
    pixels[17, 3, 3] += 1
    with pytest.raises(dfonnx.DataError, match=r"1 images are not among those dumped.*17"):
        dfonnx.gate("device", (pixels, data[1]), min_accuracy=0.6)


def test_what_needs_the_model_is_refused(dumped, model, data):
    for call in (
        lambda: dfonnx.gate("device", data, max_flip_rate=0.5),
        lambda: dfonnx.fuzz("device", data),
        lambda: dfonnx.gate(model, data, baseline="device"),
    ):
        with pytest.raises(dfonnx.ModelError, match="outputs"):
            call()


@pytest.mark.parametrize("size", [14, ["28x28", "56x56"]])
def test_no_other_size_gets_a_verdict(dumped, model, data, size):
    with pytest.raises(dfonnx.SettingsError, match="dumped at 28x28"):
        dfonnx.gate("device", data, baseline=model, size=size)


@pytest.mark.parametrize("as_raw", [False, True])
def test_another_layout_is_read_once_it_is_named(masks, as_raw):
    def change(values):
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1))

    run_on_device(masks[0], raw(change) if as_raw else lambda target, values: np.save(target, change(values)))
    with pytest.raises(dfonnx.DataError, match="Add --outputs-layout channels-last"):
        dfonnx.gate("device", masks[1], baseline=masks[0])
    assert dfonnx.gate("device", masks[1], baseline=masks[0], outputs_layout="channels-last").metrics["agreement"] == 1


def test_integer_codes_are_read_once_they_are_explained(masks):
    run_on_device(masks[0], raw(lambda values: np.rint(values * 255 - 128).astype(np.int8)))
    options = {"baseline": masks[0]}
    with pytest.raises(dfonnx.DataError, match="uint8 or int8, say so with --outputs-type"):
        dfonnx.gate("device", masks[1], **options)
    with pytest.raises(dfonnx.DataError, match="--outputs-scale"):
        dfonnx.gate("device", masks[1], outputs_type="int8", **options)
    assert dfonnx.gate(
        "device", masks[1], outputs_type="int8", outputs_scale=1 / 255, outputs_zero_point=-128, **options
    ).passed


def test_a_folder_of_the_users_is_left_alone(model, data):
    Path("device").mkdir()
    Path("device/notes.txt").write_text("mine")
    with pytest.raises(dfonnx.SettingsError, match="holds other files"):
        dfonnx.dump(model, data, to="device")
    assert os.listdir("device") == ["notes.txt"]


def test_the_printed_commands_run(run, model, npz):
    onnx.save(onnx.load(model), "model.onnx")
    step = dfonnx.dump("model.onnx", npz, to="device", sample=40).next_steps[0].command
    run_on_device(model, raw(lambda values: np.roll(values, 1).astype("f2")))
    failed = dfonnx.gate("device", npz, sample=40, baseline="model.onnx", outputs_type="float16")
    assert run(*step[1:], "--outputs-type", "float16").returncode == 1
    assert run(*failed.next_steps[0].command[1:]).returncode == 0
