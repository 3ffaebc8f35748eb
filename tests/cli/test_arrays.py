""".npy, safetensors and JSON, as their own libraries write them."""

import io
import json

import numpy as np
import pytest

ROWS = np.array([[1.5, -0.25, -np.inf], [0.5, 3.0, -1.75]], np.float32)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


def safetensors(**arrays):
    from safetensors.numpy import save

    return save(arrays, metadata={"model": "gpt2"})


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f2"])
@pytest.mark.parametrize("order", "CF")
def test_npy(cli, tmp_path, dtype, order):
    np.save(tmp_path / "logits.npy", ROWS.astype(dtype, order))
    cli.assert_reads(ROWS, tmp_path / "logits.npy")


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions(cli, version):
    cli.assert_reads(ROWS, "-", stdin=npy(ROWS, version))


def test_dimensions_of_one_do_not_count(cli):
    cli.assert_reads(ROWS[0], stdin=npy(ROWS[0]))
    cli.assert_reads(ROWS, stdin=npy(np.asfortranarray(ROWS[:, None])))


def test_content_decides_the_format_not_the_name(cli, tmp_path):
    (tmp_path / "logits.csv").write_bytes(npy(ROWS))
    cli.assert_reads(ROWS, tmp_path / "logits.csv")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_safetensors(cli, dtype):
    cli.assert_reads(ROWS, stdin=safetensors(scores=ROWS.astype(dtype)))


def test_bfloat16_safetensors(cli):
    data = (ROWS.view("<u4") >> 16).astype("<u2").tobytes()
    header = json.dumps({"x": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, len(data)]}})
    cli.assert_reads(ROWS, stdin=len(header).to_bytes(8, "little") + header.encode() + data)


def json_object(**arrays):
    return json.dumps({name: array.tolist() for name, array in arrays.items()})


@pytest.mark.parametrize("write", [safetensors, json_object])
def test_choosing_among_arrays(cli, write):
    cli.assert_reads(ROWS, stdin=write(hidden=ROWS[1], logits=ROWS))
    two = write(draft=ROWS[0], target=ROWS[1])
    cli.assert_reads(ROWS[1], "--tensor=target", stdin=two)
    for flags in ([], ["--tensor=other"]):
        assert '"draft", "target" with --tensor' in cli.refuses(*flags, stdin=two)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS.tolist()),
        "\ufeff" + json.dumps(ROWS.tolist(), indent=2).replace("\n", "\r\n"),
        json.dumps(ROWS.tolist()).encode("utf-16"),
        str(ROWS.tolist()),
        '{"note": "-inf \\" [", "scores": [[1.5, -25e-2, "-Infinity"], ["0.5", 3, -1.75]]}',
    ],
    ids=["python", "windows", "utf-16", "printed list", "object"],
)
def test_json(cli, text):
    cli.assert_reads(ROWS, stdin=text)


BAD = {
    "float64": (lambda: npy(ROWS.astype(np.float64)), "save them as float32"),
    "float64 safetensors": (lambda: safetensors(x=ROWS.astype(np.float64)), "as float32"),
    "integers": (lambda: npy(np.arange(3)), "<i8"),
    "integer safetensors": (lambda: safetensors(x=np.arange(3)), "I64"),
    "every step": (lambda: npy(np.zeros((2, 3, 4), np.float32)), "[2, 3, 4]"),
    "no rows": (lambda: npy(ROWS[:0]), "[0, 3]"),
    "short data": (lambda: npy(ROWS)[:-1], "24 bytes"),
    "two arrays": (lambda: npy(ROWS) * 2, "24 bytes"),
    "short header": (lambda: npy(ROWS)[:40], "cut short"),
    "short safetensors": (lambda: safetensors(x=ROWS)[:-1], "cut short"),
    "npz": (lambda: npz(ROWS), "zip archive"),
    "raw floats": (ROWS.tobytes, "binary"),
    "ragged": (lambda: "[[1, 2], [3]]", "differ in length"),
    "null": (lambda: "[1, null]", 'entry 1 is "null"'),
    "null logits": (lambda: '{"logits": null, "ids": [1, 2]}', '"logits" is null'),
    "repeated name": (lambda: '{"logits": [1, 2], "logits": [2, 1]}', "appears twice"),
    "two documents on a line": (lambda: "[1, 2] [3, 4]", "line 1"),
    "records": (lambda: json.dumps([{"logit": 1.5}] * 300_000), 'entry 0 is "object"'),
    "deep": (lambda: "[" * 100_000 + "1" + "]" * 100_000, 'is "array"'),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_names_its_cause(cli, name):
    write, cause = BAD[name]
    assert cause in cli.refuses(stdin=write())
