"""Does a gate with no limits tell sound copies of real models from broken ones?

    PYTHONPATH=tools python -m census MODELS DATA --work FOLDER [--half fit|test] [--write docs/results]

subjects.csv lists the models, each with its images and its preprocessing. Its rows alternate between the half on which
the limits were fixed and the other half. The gates get no labels. FOLDER keeps the copies, for a second run.
"""

import argparse
import csv
import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import dfonnx
from census import copies, truth
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import fitted_images
from experiments.common import Subject, table, writing

PHOTOS, SMALL_IMAGES = 60, 200
COPIES = {  # and whether each is sound
    "float16": (copies.float16, True),
    "sound int8": (copies.sound_int8, True),
    "damaged layer": (copies.damaged_layer, False),
    "broken int8": (copies.broken_int8, False),
}


def images_of(name: str, data: Path, folder: Path) -> Path:
    """Unlabelled copies of the first few. Faces and people are cut out of the COCO photos."""
    target = folder / name.replace("/", "_").removesuffix(".npz")
    if not target.exists():
        target.mkdir(parents=True)
        for number, image in enumerate(_pictures(name, data)):
            image.save(target / f"{number:03}.png", compress_level=1)
    return target


def _pictures(name: str, data: Path) -> Iterator[Image.Image]:
    if name.endswith(".npz"):
        yield from (Image.fromarray(np.squeeze(each)) for each in np.load(data / name)["images"][:SMALL_IMAGES])
    elif name in ("faces", "people"):
        coco = json.loads((data / ("faces/keypoints.json" if name == "faces" else "coco/instances.json")).read_text())
        images = {each["id"]: each for each in coco["images"]}
        tall = [each for each in coco["annotations"] if name == "faces" or _is_tall_person(each)]
        for each in tall[:PHOTOS]:
            (x, y, width, height), image = each["bbox"], images[each["image_id"]]
            photo = Image.open(data / "coco/images" / f"{image.get('coco_image_id', image['id']):012}.jpg")
            yield photo.convert("RGB").crop(image.get("crop", (x, y, x + width, y + height)))
    else:
        files = sorted(each for each in (data / name).rglob("*") if each.suffix.lower() in (".jpg", ".jpeg", ".png"))
        yield from (Image.open(each).convert("RGB") for each in files[:PHOTOS])


def _is_tall_person(box: dict) -> bool:
    return box["category_id"] == 1 and not box["iscrowd"] and box["bbox"][3] > max(110, 1.3 * box["bbox"][2])


def copies_of(subject: Subject, answer: str, folder: Path) -> dict[str, list]:
    """For each kind of copy that could be made: how, and its loss."""
    if (record := folder / f"{subject.name}.json").exists():
        return json.loads(record.read_text())
    with open_study("scan", subject.model, subject.data, Settings(**subject.options)) as study:
        pixels = fitted_images(study, study.subject, np.arange(len(study.data))).pixels
        inputs = [study.subject.feed.inputs(image[None]) for image in pixels]
    before, (most, least), made = truth.outputs_of(subject.model, inputs), truth.RANGES[answer.split()[0]], {}
    for kind, (offer, is_sound) in COPIES.items():
        path = folder / f"{subject.name} {kind}.onnx"
        for words, make in offer(inputs):
            with suppress(Exception):  # the converters fail in many ways, and write files that cannot be loaded
                onnx.save(make(onnx.load(subject.model)), path)
                loss = truth.loss(answer, before, truth.outputs_of(path, inputs))
                if loss <= most if is_sound else loss >= least:
                    made[kind] = [words, loss]
                    break
    record.write_text(json.dumps(made))
    return made


def rows_of(subject: Subject, answer: str, folder: Path) -> Iterator[list[str]]:
    for kind, (words, loss) in copies_of(subject, answer, folder).items():
        path, check = folder / f"{subject.name} {kind}.onnx", ""
        try:
            result = dfonnx.gate(path, subject.data, baseline=subject.model, diagnose=False, **subject.options)
            verdict = "right" if result.passed == COPIES[kind][1] else "WRONG"
            deciding = next((each for each in result.checks if not each.passed), result.checks[0])
            check = f"{deciding.name} {deciding.value:.3g}"
        except dfonnx.DfonnxError as refusal:
            verdict, check = "withheld", str(refusal).partition(". ")[0]
        yield [subject.name, kind, words, f"{loss:.3f}", verdict, check]


def subjects_of(models: Path, data: Path, folder: Path) -> list[tuple[Subject, str]]:
    with Path(__file__).with_name("subjects.csv").open(newline="") as file:
        return [
            (
                Subject.parse(
                    [
                        Path(row["model"]).stem,
                        str(next(each / row["model"] for each in (models, folder) if (each / row["model"]).exists())),
                        str(images_of(row["images"], data, folder)),
                        *row["options"].split(),
                    ]
                ),
                row["answer"],
            )
            for row in csv.DictReader(file)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--half", choices=("fit", "test"), action="append")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="also write each table there, as a CSV file")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    subjects = subjects_of(args.models, args.data, args.work)
    with writing(args.write, "census") if args.write else nullcontext():
        for half in args.half or ("fit", "test"):
            rows = [row for each in subjects[half == "test" :: 2] for row in rows_of(*each, args.work)]
            table(half, ["Model", "Copy", "How", "Loss", "Verdict", "Decided by"], rows)
            print(dict(Counter(row[4] for row in rows)))


if __name__ == "__main__":
    main()
