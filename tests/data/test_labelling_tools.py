"""The exports of Label Studio, CVAT and FiftyOne, in the shapes that those tools write."""

import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dfonnx.data.labels.boxes import box_labels
from dfonnx.data.labels.brush import Painting, pack
from dfonnx.data.labels.matching import class_labels
from dfonnx.data.loading import load_data
from dfonnx.errors import DataError

NAMES = ["cat", "dog", "tench, Tinca"]
IMAGES = ["a.png", "b (1).png", "c.png", "sub/é.png"]
NOISE = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)
SIZE = {"original_width": 40, "original_height": 20}
RECTANGLE = {"x": 10, "y": 25, "width": 50, "height": 50, "rotation": 0, "rectanglelabels": ["dog"]}
DOG = [[1, 4, 5, 24, 15]]  # its class and corners


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(name)
        else:
            Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


@pytest.fixture(autouse=True)
def _pool(_own_folder):
    write({f"pool/{name}": NOISE for name in IMAGES})


def classes(source, several=False):
    labels = class_labels(load_data("pool", Path(source)), 3, NAMES, 0, several=several)[0]
    return [value if known else None for value, known in zip(labels.values.tolist(), labels.known, strict=True)]


def boxes(source, names=NAMES):
    labels = box_labels(load_data("pool", Path(source)), names, 0)[0]
    rows = [np.column_stack([each.classes, each.in_pixels(40, 20)]).round(3).tolist() for each in labels.values]
    return [row if known else None for row, known in zip(rows, labels.known, strict=True)]


def annotation(*values, field="label", **flags):
    return {"result": [{"from_name": field, "value": value, **SIZE} for value in values], **flags}


def choice(*names, **options):
    return annotation({"choices": list(names)}, **options)


def task(image, *annotations):
    return {"id": 7, "data": {"image": image}, "annotations": annotations, "predictions": [choice("cat")]}


def flat(form, cells):
    """JSON-MIN or CSV. None is a task without an annotation, and "" an annotation without a result."""
    rows = [
        {"image": f"/data/upload/1/0123abcd-{Path(name).name}", "annotator": 1, "annotation_id": None, "camera": "x"}
        | ({} if cell is None else {"annotation_id": 5} | ({"answer": cell} if cell else {}))
        for name, cell in zip(IMAGES, cells, strict=True)
    ]
    if form == "json":
        write({"export.json": rows})
    else:
        with open("export.csv", "w", encoding="utf-8") as file:
            writer = csv.DictWriter(file, sorted({*rows[0], "answer"}), quoting=csv.QUOTE_NONNUMERIC)
            writer.writeheader()
            for row in rows:
                writer.writerow({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()})
    return f"export.{form}"


def zipped(folder):
    with zipfile.ZipFile("export.zip", "w") as archive:
        for path in Path(folder).rglob("*"):
            archive.write(path, path.relative_to(folder))
    return "export.zip"


@pytest.mark.parametrize(
    ("link", "index"),
    [
        ("/data/upload/3/0123abcd-b_1.png", 1),
        ("/data/upload/3/0123abcd-%C3%A9.png", 3),
        ("/storage-data/uploaded/?filepath=upload/3/0123abcd-c.png", 2),
        ("/data/local-files/?d=home/pool/b%20%281%29.png", 1),
        ("https://example.com/sub/%C3%A9.png?signature=a.png", 3),
        ("s3://bucket/pool/a.png", 0),
    ],
)
def test_label_studios_links(link, index):
    write({"export.json": [task(link, choice("dog"))]})
    assert classes("export.json") == [1 if at == index else None for at in range(4)]


def test_an_upload_that_two_images_could_be_is_refused():
    write({"pool/sub/a.png": NOISE, "export.json": [task("/data/upload/1/0123abcd-a.png", choice("dog"))]})
    with pytest.raises(DataError, match=r"could be any of a\.png, sub/a\.png"):
        classes("export.json")


def test_skipped_disputed_and_predicted_answers_are_no_labels():
    tasks = [
        task("a.png", choice("cat", was_cancelled=True), choice("dog"), choice("dog")),
        task("b (1).png", choice("cat"), choice("dog")),
        task("c.png"),
        task("sub/é.png", choice("cat"), choice("dog", ground_truth=True)),
    ]
    write({"export.json": tasks})
    assert classes("export.json") == [1, None, None, 1]
    assert any("disagree for 1 images" in each for each in load_data("pool", Path("export.json")).warnings)


@pytest.mark.parametrize("form", ["json", "csv"])
def test_flat_exports(form):
    assert classes(flat(form, ["dog", NAMES[2], "", None])) == [1, 2, None, None]
    several = flat(form, [{"choices": NAMES[1:]}, "cat", "", None])
    assert classes(several, several=True) == [[0, 1, 1], [1, 0, 0], [0, 0, 0], None]
    with pytest.raises(DataError, match="several classes"):
        classes(several)
    assert boxes(flat(form, [[RECTANGLE | SIZE], "", None, None])) == [DOG, [], None, None]


def test_label_studios_regions():
    turned = RECTANGLE | {"x": 50, "rotation": 90, "width": 25}
    outline = {"points": [[10, 25], [60, 50], [30, 75]], "polygonlabels": ["dog"]}
    tasks = [task("a.png", annotation(turned)), task("b (1).png", annotation()), task("c.png", annotation(outline))]
    write({"export.json": [*tasks, task("sub/é.png", annotation(RECTANGLE, was_cancelled=True))]})
    assert boxes("export.json") == [[[1, 10, 5, 20, 15]], [], DOG, None]


def test_a_numbered_class_keeps_its_number_though_the_others_do_not_occur():
    write({"export.json": [task("a.png", annotation(RECTANGLE | {"rectanglelabels": ["17"]}))]})
    assert boxes("export.json", [])[0][0][0] == 17


def test_a_brush_region_with_short_runs_and_a_soft_edge():
    header = f"{12:032b}00111" + "0010" + "0011" + "0111" + "1111"
    bits = header + "1" + "00" + "011" + f"{255:08b}" + "0" + "01" + "0111" + f"{20:08b}" * 4 + f"{200:08b}" * 4
    packed = np.packbits([int(bit) for bit in bits]).tobytes()
    assert Painting([], (3, 1), "x").region(packed).tolist() == [[True, False, True]]
    region = np.arange(90_000).reshape(300, 300) > 70_000
    assert np.array_equal(Painting([], (300, 300), "x").region(bytes(pack(region))), region)


CVAT = """<annotations><meta><job><labels><label><name>cat</name></label><label><name>dog</name></label></labels></job>
</meta><image name="a.png" width="80" height="40">
<box label="dog" xtl="8" ytl="10" xbr="48" ybr="30"/><tag label="cat"/>
</image><image name="c.png" width="40" height="20"/><image name="sub/é.png" width="40" height="20"><tag label="dog"/>
<box label="dog" xtl="9" ytl="0" xbr="19" ybr="20" rotation="90"/><polygon label="dog" points="4,5;24,9;7,15"/>
<ellipse label="dog" cx="14" cy="10" rx="10" ry="5"/><mask label="dog" left="4" top="5" width="20" height="10"/>
</image></annotations>"""


def test_cvats_tags_serve_a_classifier_and_its_shapes_a_detector():
    write({"x/annotations.xml": CVAT, "x/images/a.png": NOISE})
    for source in ("x/annotations.xml", "x", zipped("x")):
        assert classes(source) == [0, None, None, 1]
        assert boxes(source) == [DOG, None, [], DOG * 4]


YOLO_ROW = "1 0.35 0.5 0.5 0.5\n"
CORNERS = "<xmin>4</xmin><ymin>5</ymin><xmax>24</xmax><ymax>15</ymax>"
FIFTYONE_BOX = {"label": "dog", "bounding_box": [0.1, 0.25, 0.5, 0.5]}
BOX_EXPORTS = {
    "cvat yolo": {
        "obj.data": "classes = 2",
        "obj.names": "cat\ndog",
        "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/c.png",
        "obj_train_data/a.txt": YOLO_ROW,
        "obj_train_data/a.png": NOISE,
    },
    "cvat ultralytics": {
        "data.yaml": "names: {0: cat, 1: dog}\ndefault: default.txt",
        "default.txt": "data/images/default/a.png\ndata/images/default/c.png",
        "labels/default/a.txt": YOLO_ROW,
    },
    "cvat voc": {
        "labelmap.txt": "background:0,0,0::",
        "ImageSets/Main/default.txt": "a\nc",
        "Annotations/a.xml": f"<annotation><object><name>dog</name><bndbox>{CORNERS}</bndbox></object></annotation>",
        "Annotations/c.xml": "<annotation/>",
    },
    "cvat coco": {
        "annotations/instances_default.json": {
            "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "c.png"}],
            "categories": [{"id": 1, "name": "dog"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [4, 5, 20, 10]}],
        }
    },
    "label studio yolo": {
        "classes.txt": "cat\ndog",
        "notes.json": {},
        "labels/89abcdef__0123abcd-a.txt": YOLO_ROW,
        "labels/0123abcd-c.txt": "",
    },
    "fiftyone labels": {
        "labels.json": {"classes": NAMES, "labels": {"a": [FIFTYONE_BOX | {"label": 1}], "c": [], "é": None}},
        "data/a.png": NOISE,
    },
    "fiftyone samples": {
        "samples.json": {
            "samples": [
                {
                    "filepath": "data/a.png",
                    "truth": {"_cls": "Detections", "detections": [FIFTYONE_BOX]},
                    "model": {"_cls": "Detections", "detections": [FIFTYONE_BOX | {"confidence": 0.4}] * 2},
                },
                {"filepath": "/old/pool/c.png", "truth": {"_cls": "Detections", "detections": []}},
                {"filepath": "data/é.png"},
            ]
        }
    },
}
CLASS_EXPORTS = {
    "cvat lists": {"synsets.txt": "dog\ncat\n", "default.txt": 'a.png 0\n"b (1)".png 1\nc.png \n'},
    "cvat folders": {"dog/a.png": NOISE, "cat/b (1).png": NOISE, "no_label/c.png": NOISE},
    "older cvat folders": {"dog/dog_a.png": NOISE, "cat/cat_b (1).png": NOISE},
    "fiftyone indices": {"labels.json": {"classes": ["dog", "cat"], "labels": {"a": 0, "b (1)": 1, "c": None}}},
    "fiftyone names": {"labels.json": {"classes": None, "labels": {"a": "dog", "b (1)": {"label": "cat"}}}},
    "fiftyone csv": {
        "labels.csv": "filepath,tags,predictions.label,ground_truth.label\na.png,val,cat,dog\nb (1).png,val,dog,cat"
    },
}


@pytest.mark.parametrize("name", BOX_EXPORTS)
def test_an_export_of_boxes_tells_empty_images_from_unlabelled_ones(name):
    write({f"x/{file}": content for file, content in BOX_EXPORTS[name].items()})
    assert boxes("x") == boxes(zipped("x")) == [DOG, None, [], None]
    assert not load_data("pool", Path("x")).missing


@pytest.mark.parametrize("name", CLASS_EXPORTS)
def test_an_export_of_classes(name):
    write({f"x/{file}": content for file, content in CLASS_EXPORTS[name].items()})
    assert classes("x") == classes(zipped("x")) == [1, 0, None, None]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("e.json", [task("a.png")], "predictions do not count"),
        ("e.json", [task("a.png", annotation(RECTANGLE | {"y": None}))], "task id 7 is not as Label Studio"),
        ("e.json", [task("a.png", annotation(RECTANGLE | {"rectanglelabels": []}))], "a region has no class"),
        ("e.json", [task("a.png", choice("cat", field="x"), choice("dog", field="y"))], "several fields"),
        ("e.json", {"labels": {"a": 5}, "classes": NAMES}, "there is no class 5"),
        ("e.json", {"labels": {"a": [FIFTYONE_BOX | {"bounding_box": [4, 5, 20, 10]}]}}, "shares"),
        ("e.json", [task("a.png", annotation({"choices": ["cat"]}, {"rating": 2}))], "both classes and numbers"),
        ("e.json", [1, 2], "no export of Label Studio"),
        ("e.csv", "filepath,predictions.label\na.png,cat", "unclear where the labels are"),
        ("e.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("e.xml", CVAT.replace('xtl="8"', 'xtl="nan"'), "line 3 is not as CVAT"),
        ("e.zip", "no archive", "cannot be unpacked"),
    ],
)
def test_refusals(name, content, words):
    write({name: content})
    with pytest.raises(DataError, match=words):
        load_data("pool", Path(name))


def test_an_error_inside_an_archive_names_the_archive():
    write({"x/annotations.xml": "<annotations>"})
    with pytest.raises(DataError, match=r"^export\.zip.annotations\.xml: line 1"):
        load_data("pool", Path(zipped("x")))
