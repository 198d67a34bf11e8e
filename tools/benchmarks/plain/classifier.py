"""What a user would write: the accuracy of some EfficientNet-Lite files. classifier.py FOLDER MODEL..."""

import csv
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

folder = Path(sys.argv[1])
sessions = [onnxruntime.InferenceSession(each, providers=["CPUExecutionProvider"]) for each in sys.argv[2:]]
hits = []
for name, label in list(csv.reader((folder / "labels.csv").read_text().splitlines()))[1:]:
    photo = Image.open(folder / name).convert("RGB")
    width, height = (round(each * 256 / min(photo.size)) for each in photo.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    cut = photo.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    pixels = (np.asarray(cut, np.float32)[None] - 127) / 128
    pixels = pixels if sessions[0].get_inputs()[0].shape[-1] == 3 else pixels.transpose(0, 3, 1, 2)
    hits.append([each.run(None, {each.get_inputs()[0].name: pixels})[0].argmax() == int(label) for each in sessions])
print(np.mean(hits, axis=0))
