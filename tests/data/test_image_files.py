import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.data.images.decode import decode
from dfonnx.data.images.fitting import Frame
from dfonnx.data.loading import load_data


def folder(images, suffix):
    Path("deep").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"deep/{index:03}{suffix}")
    return "deep"


def pixels(dataset, *frame):
    decoded, problems = decode(dataset.take(np.arange(len(dataset))), Frame(*frame))
    assert not problems
    return decoded.pixels


def twelve_bit(images):
    return np.rint(images * (4095 / 255)).astype(np.uint16)


@pytest.mark.parametrize("suffix", [None, ".png", ".tif", ".pgm"])
def test_twelve_bits_in_sixteen(model, data, accuracy, suffix):
    deep, labels = twelve_bit(data[0][:40, ..., 0]), data[1][:40]
    source = folder(deep, suffix) if suffix else deep
    with pytest.raises(dfonnx.DataError, match=r"white is unknown.*--bit-depth 12"):
        load_data(source)
    assert load_data(source, bit_depth=16).warnings == []
    result = dfonnx.scan(model, source, labels=labels, bit_depth=12, scale=1 / 255)
    assert (result.clean_accuracy, result.warnings) == (accuracy(40), [])
    assert np.array_equal(pixels(load_data(source, bit_depth=12), 28, 28, 1), data[0][:40])
    with pytest.raises(dfonnx.DataError, match="Use --bit-depth 12"):
        load_data(source, bit_depth=10)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", ".plain.ppm"])
def test_twelve_bit_colour(suffix):
    import cv2

    image = np.random.default_rng(0).integers(0, 256, (9, 8, 3))
    cv2.imwrite(f"a{suffix}", twelve_bit(image[..., ::-1]), [cv2.IMWRITE_PXM_BINARY, 0] * ("plain" in suffix))
    with pytest.raises(dfonnx.DataError, match=r"white is unknown.*--bit-depth 12"):
        load_data(f"a{suffix}")
    assert np.array_equal(pixels(load_data(f"a{suffix}", bit_depth=12), 9, 8, 3)[0], image)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"), [(".pgm", "u2", 65535), (".tif", "f4", 255), (".tif", "f4", 1), (".tif", "i4", 65535)]
)
def test_a_dark_image_stays_dark(suffix, dtype, white):
    images = [np.full((4, 4), level * white / 255).astype(dtype) for level in (0.9, 1, 255)]
    source = folder(images, suffix)
    assert pixels(load_data(source), 4, 4, 1)[:, 0, 0, 0].tolist() == [1, 1, 255]
    assert pixels(load_data(source, limit=1), 4, 4, 1).max() == 1


def test_a_pgm_that_declares_its_maximum_keeps_it():
    Path("a.pgm").write_bytes(b"P5 2 1 4095\n" + np.array([4095, 819], ">u2").tobytes())
    for bit_depth in (None, 12):
        assert pixels(load_data("a.pgm", bit_depth=bit_depth), 1, 2, 1).ravel().tolist() == [255, 51]


def test_twelve_bits_in_a_data_set_of_items(data):
    items = [(image, 0) for image in twelve_bit(data[0][:5])]
    with pytest.raises(dfonnx.DataError, match=r"white is unknown.*--bit-depth 12"):
        load_data(items)
    assert np.array_equal(pixels(load_data(items, bit_depth=12), 28, 28, 1), data[0][:5])


@pytest.mark.parametrize("form", [np.asarray, lambda images: folder(images, ".tif"), lambda images: [(images[0], 0)]])
def test_a_depth_that_would_leave_only_black_is_refused(data, form):
    with pytest.raises(dfonnx.DataError, match="--bit-depth 12 every image would be black"):
        load_data(form(data[0][:2, ..., 0] / np.float32(255)), bit_depth=12)


def test_values_far_under_zero_are_not_clipped_in_silence():
    with pytest.raises(dfonnx.DataError, match="from -1024 to 3000, and those under 0 would be lost"):
        load_data(folder([np.array([[-1024, 3000]], "i4")], ".tif"), bit_depth=12)


def test_the_overshoot_of_a_resize_is_clipped():
    dataset = load_data(folder([np.array([[-6.5, 261.5]], "f4")], ".tif"))
    assert (pixels(dataset, 1, 2, 1).ravel().tolist(), dataset.warnings) == ([0, 255], [])


def test_normalised_files_are_refused():
    with pytest.raises(dfonnx.DataError, match="already normalised"):
        load_data(folder([np.array([[-0.8, 2.1]], "f4")], ".tif"))


def test_the_scale_travels_to_a_worker(data):
    files = load_data(folder(twelve_bit(data[0][:2, ..., 0]), ".png"), bit_depth=12).take(np.arange(2))
    assert all(path.is_absolute() for path in files)
    decoded, _ = decode(pickle.loads(pickle.dumps(files)), Frame(28, 28, 1))
    assert np.array_equal(decoded.pixels, data[0][:2])


def test_what_cannot_be_decoded_is_named_with_the_reason(model, photos):
    photos(["good.png"])
    page = Image.new("L", (28, 28))
    page.save("photos/stack.tif", save_all=True, append_images=[page] * 19)
    page.save("photos/with-preview.tif", save_all=True, append_images=[page.resize((7, 7))])
    Path("photos/IM0001").write_bytes(bytes(128) + b"DICM" + bytes(40))
    Path("photos/a.jxl").write_bytes(b"\xff\x0a" + bytes(40))
    Path("photos/phone.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    result = dfonnx.scan(model, "photos")
    reasons = {each.id: each.reason for each in result.data.skipped}
    wanted = {"IM0001": "DICOM", "a.jxl": "JPEG XL", "phone.jpg": "HEIC", "stack.tif": "20 pages"}
    assert (result.data.count, reasons.keys()) == (2, wanted.keys())
    assert all(cause in reasons[id] for id, cause in wanted.items())


@pytest.mark.parametrize(("name", "mode"), [("d.tar.gz", "w:gz"), ("d.tgz", "w:gz"), ("d.tar", "w")])
def test_an_archive_is_called_one(photos, name, mode):
    photos(["a.png"])
    with tarfile.open(name, mode) as archive:
        archive.add("photos")
    with pytest.raises(dfonnx.DataError, match=r"archive\. Unpack it"):
        load_data(name)


def test_lack_of_memory_is_not_blamed_on_the_file(model, photos, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    photos(["a.png"])
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", exhausted)
    with pytest.raises(dfonnx.PlatformError, match=r"No memory was left while decoding .*a\.png"):
        dfonnx.scan(model, "photos")
