import pickle
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.data.images.decode import decode, encode_png
from dfonnx.data.images.fitting import Frame
from dfonnx.data.loading import load_data
from tests import graphs

PIXELS = graphs.images(40, (8, 6, 3))


class Rows:
    def __init__(self, count, item, **attributes):
        self.count, self.item, self.reads, self.threads = count, item, [], set()
        vars(self).update(attributes)

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        assert type(row) is int
        self.reads.append(row)
        self.threads.add(threading.current_thread())
        return self.item(row)


def pixels(dataset):
    part = pickle.loads(pickle.dumps(dataset.take(np.arange(len(dataset)))))
    fitted, problems = decode(part, Frame(8, 6, 3))
    assert not problems
    return fitted.pixels


def saved(row):
    Image.fromarray(PIXELS[row]).save(f"{row}.png")
    return f"{row}.png"


def tensor(row):
    torch = pytest.importorskip("torch")
    return (torch.from_numpy(PIXELS[row]).permute(2, 0, 1) / 255).requires_grad_()


IMAGES = {
    "HWC": lambda row: PIXELS[row],
    "CHW to 1": lambda row: PIXELS[row].transpose(2, 0, 1) / 255,
    "floats to 255": lambda row: PIXELS[row].astype("f4"),
    "PIL": lambda row: Image.fromarray(PIXELS[row]).convert("RGBA"),
    "opened PIL": lambda row: Image.open(saved(row)),
    "bytes": lambda row: encode_png(PIXELS[row]),
    "path": saved,
    "tensor": tensor,
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("form", IMAGES)
@pytest.mark.slow
def test_every_form_gives_the_same_pixels_and_labels(form):
    images = [IMAGES[form](row) for row in range(20)]
    pairs = list(zip(images, range(20), strict=True))
    mappings = Rows(20, lambda row: {"img": images[row], "label": row})
    for source in (pairs, Rows(20, pairs.__getitem__), mappings, (images, range(20))):
        dataset = load_data(source)
        assert np.array_equal(pixels(dataset), PIXELS[:20])
        assert (dataset.labels.tolist(), dataset.warnings) == (list(range(20)), [])


def test_a_limit_reads_few_items_and_knows_what_it_cut():
    source = Rows(10**6, lambda row: (PIXELS[0], row // 10**5))
    dataset = load_data(source, limit=10)
    assert (len(dataset), dataset.shape) == (10, ())
    assert len(source.reads) <= 16


@pytest.mark.parametrize("options", [{}, {"unlabelled": True}, {"labels": np.arange(5000) % 7}])
def test_offered_or_unwanted_labels_spare_the_pass(options):
    source = Rows(5000, lambda row: (PIXELS[row % 40], row % 7), targets=np.arange(5000) % 7)
    dataset = load_data(source, sample=14, **options)
    assert len(source.reads) < 25
    assert np.array_equal(pixels(dataset), PIXELS[dataset.rows % 40])
    assert dataset.labels is None if "unlabelled" in options else np.array_equal(dataset.labels, dataset.rows % 7)


def test_targets_that_a_transform_changes_are_not_believed():
    targets = [0] * 99 + [1] + [0] * 100
    dataset = load_data(Rows(200, lambda row: (PIXELS[0], 2 * targets[row]), targets=targets, classes=["a", "b"]))
    assert (dataset.labels[99], dataset.class_names) == (2, [])
    stale = load_data(Rows(200, lambda row: (PIXELS[0], targets[row]), targets=[0] * 200))
    with pytest.raises(dfonnx.DataError, match=r"item 99 .* its \.targets says 0"):
        pixels(stale)


def test_one_scale_serves_all_images():
    def dark_at(rows):
        return Rows(200, lambda row: np.full((8, 6, 3), 1.0 if row in rows else 200.0))

    assert pixels(load_data(dark_at({0, 1})))[:3, 0, 0, 0].tolist() == [1, 1, 200]
    with pytest.raises(dfonnx.DataError, match=r"item 1 .*bit_depth=8"):
        pixels(load_data(dark_at(set(range(200)) - {1})))


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (Rows(9, lambda row: PIXELS[row] / 128 - 1), "mean= and std=, or preprocess="),
        (Rows(9, lambda row: PIXELS[:2]), "no batch axis"),
        (Rows(9, lambda row: (PIXELS[0], 1, 2)), "unclear which is the label"),
        (Rows(9, lambda row: (PIXELS[0], PIXELS[1])), "unlabelled=True"),
        (Rows(9, lambda row: {"photo": PIXELS[0]}), "Name that entry"),
        (Rows(0, None), "is empty"),
        (iter(PIXELS), "islice"),
        ({"train": [], "test": []}, "Choose a split"),
    ],
)
def test_refusals_name_a_remedy(source, remedy):
    with pytest.raises(dfonnx.DataError, match=remedy):
        load_data(source)


def test_torch_data_sets_and_loaders():
    torch = pytest.importorskip("torch")
    source = torch.utils.data.TensorDataset(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), torch.arange(40))
    dataset = load_data(torch.utils.data.Subset(source, [5, 3]))
    assert np.array_equal(pixels(dataset), PIXELS[[5, 3]])
    assert dataset.labels.tolist() == [5, 3]
    with pytest.raises(dfonnx.DataError, match=r"Pass its \.dataset"):
        load_data(torch.utils.data.DataLoader(source))
    stream = type("Stream", (torch.utils.data.IterableDataset,), {"__len__": lambda _: 3, "__iter__": None})
    with pytest.raises(dfonnx.DataError, match="cannot be read by row number"):
        load_data(stream())


def test_a_hugging_face_label_column_spares_the_pass():
    labels = [2, -1, 0, 1] * 100

    def item(key):
        return labels if key == "label" else {"image": PIXELS[0], "label": labels[key]}

    class Table(Rows):
        def __getitem__(self, key):
            return item(key) if key == "label" else super().__getitem__(key)

    source = Table(400, item, features={"image": None, "label": SimpleNamespace(names=["a", "b", "c"])})
    dataset = load_data(source)
    np.testing.assert_array_equal(dataset.labels, [2, np.nan, 0, 1] * 100)
    assert dataset.label_names == ["a", "b", "c"]
    assert len(source.reads) < 20


def test_random_augmentation_is_refused():
    random = np.random.default_rng(0)
    for what, item in {
        "pixels": lambda _: random.random((8, 6)),
        "labels": lambda _: (PIXELS[0], random.random()),
    }.items():
        with pytest.raises(dfonnx.DataError, match=f"other {what} each time.*random augmentation"):
            load_data(Rows(30, item))


def test_items_on_two_scales_are_refused():
    items = Rows(20, lambda row: PIXELS[row] / (255 if row == 7 else 1))
    with pytest.raises(dfonnx.DataError, match=r"item 7 .* between 0 and 1, but other items go up to 255"):
        pixels(load_data(items))
    assert pixels(load_data(items, bit_depth=8))[7].max() <= 1


def test_a_reused_buffer_does_not_repeat_an_image():
    buffer = np.empty_like(PIXELS[0])
    assert np.array_equal(pixels(load_data(Rows(40, lambda row: np.add(PIXELS[row], 0, out=buffer)))), PIXELS)


def test_a_part_of_photos_stays_small():
    assert load_data([np.zeros((8, 6, 3), "u1"), np.zeros((1500, 2000, 3), "u1")]).most_at_once == 3
    stacked = load_data(list(PIXELS))
    assert (stacked.most_at_once, stacked.shape) == (None, (8, 6, 3))


def test_minus_one_is_no_label_in_a_mapping():
    dataset = load_data([{"image": PIXELS[0], "label": label} for label in (2, -1)])
    np.testing.assert_array_equal(dataset.labels, [2, np.nan])


def test_a_list_of_paths_takes_a_label_table():
    Path("t.csv").write_text("file,label\n0.png,a\n1.png,b\n")
    dataset = load_data([saved(1), saved(0)], Path("t.csv"))
    assert (dataset.ids, dataset.labels) == (["1.png", "0.png"], ["b", "a"])


def test_a_run_on_an_object(model, data, accuracy):
    source = Rows(200, lambda row: (data[0][row, ..., 0], data[1][row]), classes=list("abcdefghij"))
    result = dfonnx.select(model, source, budget=4, threads=2, copy_to="copies")
    assert (result.clean_accuracy, result.class_names) == (accuracy(), list("abcdefghij"))
    assert source.threads == {threading.current_thread()}
    for entry in result.selected:
        with Image.open(f"copies/{entry.id}.png") as copy:
            assert np.array_equal(copy, data[0][int(entry.id), ..., 0])


def test_fewer_classes_than_outputs_are_not_taken_for_its_first_ones(model, data):
    rows = np.flatnonzero(data[1] >= 8)
    source = Rows(len(rows), lambda row: (data[0][rows[row]], data[1][rows[row]] - 8), classes=["bag", "boot"])
    with pytest.raises(dfonnx.DataError, match="fit another order"):
        dfonnx.scan(model, source)


def test_an_exception_comes_back_unchanged(model, data):
    def item(row):
        if row == 101:
            raise OSError("mine")
        return data[0][row]

    with pytest.raises(OSError, match="mine") as caught:
        dfonnx.scan(model, Rows(200, item))
    assert caught.traceback[-1].name == "item"
