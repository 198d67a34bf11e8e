"""The classes of the public data sets that most detectors and segmenters are trained on."""

GAP = "N/A"  # an index that stands for no class

# By category id, from 0.
COCO_91 = [
    *("N/A", "person", "bicycle", "car", "motorcycle", "airplane", "bus"),
    *("train", "truck", "boat", "traffic light", "fire hydrant", "N/A", "stop sign"),
    *("parking meter", "bench", "bird", "cat", "dog", "horse", "sheep"),
    *("cow", "elephant", "bear", "zebra", "giraffe", "N/A", "backpack"),
    *("umbrella", "N/A", "N/A", "handbag", "tie", "suitcase", "frisbee"),
    *("skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard"),
    *("surfboard", "tennis racket", "bottle", "N/A", "wine glass", "cup", "fork"),
    *("knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange"),
    *("broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair"),
    *("couch", "potted plant", "bed", "N/A", "dining table", "N/A", "N/A"),
    *("toilet", "N/A", "tv", "laptop", "mouse", "remote", "keyboard"),
    *("cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "N/A"),
    *("book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush"),
]
COCO_80 = [name for name in COCO_91 if name != GAP]
VOC_21 = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus"),
    *("car", "cat", "chair", "cow", "diningtable", "dog", "horse"),
    *("motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]
# From VOC's name to COCO's.
SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def is_gap(name: str) -> bool:
    return name in ("", GAP)
