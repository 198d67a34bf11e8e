import gzip
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import dfonnx
from dfonnx.data.formats.idx import read_idx
from dfonnx.data.images.decode import encode_png
from dfonnx.data.loading import load_data
from tests import graphs, reference

FORMS = {
    "NHW": lambda x, y: {"images": x[..., 0], "labels": y},
    "NCHW floats to 1": lambda x, y: {"X": x.transpose(0, 3, 1, 2) / 255, "Y": y[:, None]},
    "floats to 255, one-hot": lambda x, y: {"x_test": x.astype("f4"), "y_test": np.eye(10)[y], "y_train": y[::-1]},
    "unnamed, text labels": lambda x, y: {"arr_0": x.astype(int), "arr_1": y.astype(str)},
}


def idx(array):
    code = {"u1": 8, "i2": 11, "f4": 13}[array.dtype.str[1:]]
    return (
        struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape)
        + array.astype(array.dtype.newbyteorder(">")).tobytes()
    )


@pytest.fixture(scope="module")
def same(model, data):
    wanted = dfonnx.scan(model, data)

    def check(source, **options):
        got = dfonnx.scan(model, source, **options)
        assert got.accuracy == wanted.accuracy
        assert np.array_equal(reference.scores(got), reference.scores(wanted))
        return got

    return check


@pytest.mark.parametrize("form", FORMS)
def test_npz_forms(same, data, form):
    np.savez("d.npz", **FORMS[form](*data))
    assert same("d.npz").data.count == 200


def test_npy_and_idx(same, data):
    np.save("x.npy", data[0])
    np.save("y.npy", data[1])
    Path("t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(data[0][..., 0])))
    Path("t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(data[1].astype("u1"))))
    assert same("x.npy", labels="y.npy").data.labelled == same("t10k-images-idx3-ubyte.gz").data.labelled == 200


def test_parquet_as_hugging_face_stores_it(same, data):
    import pyarrow.parquet

    table = pyarrow.table(
        {"image": [{"bytes": encode_png(image), "path": None} for image in data[0]], "label": data[1]}
    )
    notes = '{"info": {"features": {"label": {"names": ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]}}}}'
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": notes}), "d.parquet")
    assert same("d.parquet").class_names == list("abcdefghij")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: (x[:0], y[:0]), "is empty"),
        (lambda x, y: (x.reshape(len(x), -1), y), "no stack of images"),
        (lambda x, y: (np.repeat(x, 3, axis=3), y), "channels differ"),
        (lambda x, y: ((x / 255 - 0.3) / 0.35, y), "already normalised"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x, y[:-1]), "200 images, but d.npz has 199 labels"),
        (lambda x, y: (x, y + 1), "--label-offset -1"),
        (lambda x, y: (x, y * 2), "range from 0 to 18"),
        (lambda x, y: (x, y + 0.5), "no class"),
        (lambda x, y: (x.astype(object), y), "pickled"),
    ],
)
def test_bad_arrays_are_refused(run, model, data, change, cause):
    np.savez("d.npz", **dict(zip(("images", "labels"), change(*data), strict=True)))
    done = run("scan", model, "d.npz")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_huge_declared_array_is_refused_before_it_is_read():
    with zipfile.ZipFile("d.npz", "w") as archive, archive.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    with pytest.raises(dfonnx.DataError, match="over the limit"):
        load_data("d.npz")


def test_multi_hot_labels():
    model, pixels = graphs.classifier(last="Sigmoid"), graphs.images(20)
    labels = reference.run(model, pixels) > 0.5
    labels[:5, 2] ^= True
    assert dfonnx.scan(model, (pixels, labels)).clean_accuracy == 0.75


@given(arrays(st.sampled_from(["u1", "i2", "f4"]), array_shapes(max_dims=4, max_side=4)), st.booleans(), st.data())
@pytest.mark.slow
def test_idx_round_trips_and_no_cut_goes_unnoticed(array, packed, data):
    content, path = gzip.compress(idx(array)) if packed else idx(array), Path("file")
    path.write_bytes(content)
    np.testing.assert_array_equal(read_idx(path), array)
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(dfonnx.DataError, match="truncated"):
        read_idx(path)


@given(st.binary(max_size=24))
def test_any_idx_header_is_read_whole_or_refused(tail):
    Path("file").write_bytes(b"\0\0\x08" + tail)
    try:
        array = read_idx(Path("file"))
    except dfonnx.DataError:
        return
    assert len(tail) == 1 + 4 * array.ndim + array.size
