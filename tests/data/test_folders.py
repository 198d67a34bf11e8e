from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import dfonnx
from dfonnx.data.images.decode import decode
from dfonnx.data.images.fitting import Frame
from dfonnx.data.loading import load_data
from tests import graphs, reference

PHOTO = Image.fromarray(graphs.images(1, (30, 50, 3))[0])
BILINEAR = Image.Resampling.BILINEAR


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)
    return Path(name)


def read(path, *frame, **options):
    pixels, problems = decode([path], Frame(*frame or (30, 50, 3), **options))
    assert not problems
    return pixels.pixels[0].squeeze()


def class_folders(data, names, count=200):
    for index, (image, label) in enumerate(zip(data[0][:count], data[1], strict=False)):
        if names[label]:
            save(Image.fromarray(image[..., 0]), f"photos/{names[label]}/{index}.png")


def test_the_same_picture_in_any_form():
    grey, turned = PHOTO.convert("L"), Image.Exif()
    turned[0x0112] = 6
    assert np.array_equal(read(save(PHOTO.rotate(90, expand=True), "a.png", exif=turned)), PHOTO)
    assert np.array_equal(read(save(PHOTO.convert("RGBA"), "b.JPG", format="PNG")), PHOTO)
    assert np.array_equal(read(save(PHOTO.convert("CMYK"), "c.tif")), PHOTO)
    assert np.array_equal(read(save(grey.convert("P"), "d.gif")), grey.convert("RGB"))
    assert np.array_equal(
        read(save(Image.fromarray(np.asarray(grey).astype("u2") * 257), "e.png")), grey.convert("RGB")
    )


def test_each_fit_resizes_as_pillow_does():
    path = save(PHOTO, "a.png")
    assert np.array_equal(read(path, 12, 12, 3), PHOTO.resize((12, 12), BILINEAR))
    assert np.array_equal(
        read(path, 12, 12, 3, fit="crop", resize=18), PHOTO.resize((30, 18), BILINEAR).crop((9, 3, 21, 15))
    )
    assert np.array_equal(
        read(path, 20, 20, 3, fit="letterbox", pad_value=114), ImageOps.pad(PHOTO, (20, 20), BILINEAR, (114,) * 3)
    )


def test_clutter_is_ignored():
    save(PHOTO, "photos/a.PNG")
    save(PHOTO, "photos/no-suffix", format="JPEG")
    for name in (".DS_Store", "._a.PNG", "Thumbs.db", "notes.txt"):
        Path("photos", name).write_bytes(b"\0\5\26\7")
    assert load_data("photos").ids == ["a.PNG", "no-suffix"]


def test_an_unreadable_file_is_skipped_named_and_renumbers_nothing(model, data):
    for index in range(4):
        save(Image.fromarray(data[0][index, ..., 0]), f"photos/{index}.png")
    Path("photos/1.png").write_bytes(Path("photos/1.png").read_bytes()[:100])
    result = dfonnx.select(model, "photos", budget="100%")
    assert (result.data.count, [each.id for each in result.data.skipped]) == (3, ["1.png"])
    assert sorted((each.index, each.id) for each in result.selected) == [(0, "0.png"), (2, "2.png"), (3, "3.png")]
    with pytest.raises(dfonnx.DataError, match=r"1\.png.*truncated"):
        dfonnx.scan(model, "photos", strict=True)


def test_an_empty_folder_is_refused(model):
    Path("photos").mkdir()
    with pytest.raises(dfonnx.DataError, match="holds no images"):
        dfonnx.scan(model, "photos")


@pytest.mark.parametrize("names", [list("ABCDEfghij"), [str(n) for n in range(10)]])
def test_class_folders_map_in_sorted_order(model, data, names):
    class_folders(data, names)
    assert dfonnx.scan(model, "photos").clean_accuracy == np.mean(
        reference.run(model, data[0]).argmax(axis=1) == data[1]
    )


def test_numbered_folders_map_by_number():
    model, pixels = graphs.classifier(outputs=12), graphs.images(12)
    class_folders((pixels, np.arange(12)), [str(n) for n in range(12)])
    assert {each.id: each.label for each in dfonnx.select(model, "photos", budget=12).selected} == {
        f"{n}/{n}.png": n for n in range(12)
    }


def test_some_of_the_classes_need_a_list(model, data):
    class_folders(data, [None, "trouser", *[None] * 6, "bag", None])
    with pytest.raises(dfonnx.DataError, match=r"2 class folders.*10 classes.*--classes"):
        dfonnx.scan(model, "photos")
    assert dfonnx.scan(model, "photos", classes=["a", "Trouser", *"bcdefg", "bag", "h"]).clean_accuracy > 0.9


def test_a_csv_can_list_the_images(model, data):
    class_folders(data, ["all"] * 10, 20)
    Path("list.csv").write_text("path,label\n" + "".join(f"photos/all/{n}.png,{data[1][n]}\n" for n in range(20)))
    assert dfonnx.scan(model, "list.csv").accuracy == dfonnx.scan(model, data, limit=20).accuracy
