"""The check that a bundle, or what was made from one, carries its notices."""

import csv

OURS = ("libtokendraw.so", "tokendraw_binding.")
# For what is compiled in, and so has no file in lib: words that only its notice has.
COMPILED_IN = {
    "cuda-cudart-static": "NVIDIA CUDA Toolkit",
    "cuda-cccl_linux-64": "Duane Merrill",
    "libstdcxx-devel_linux-64": "GCC RUNTIME LIBRARY EXCEPTION",
    "nlohmann_json": "Niels Lohmann",
    "nanobind": "Goetghebuer-Planchon",
}


def assert_has_its_notices(bundle):
    notices = bundle / "share/notices"

    def text_of(package):
        files = (path for path in (notices / package).rglob("*") if path.is_file())
        return "".join(path.read_text(errors="replace") for path in files)

    rows = csv.DictReader((notices / "index.tsv").read_text().splitlines(), delimiter="\t")
    owners = {library: row["package"] for row in rows for library in row["libraries"].split()}
    shipped = [path.name for path in (bundle / "lib").iterdir() if not path.name.startswith(OURS)]
    assert shipped and [library for library in shipped if library not in owners] == []
    for package in {owners[library] for library in shipped}:
        assert "copyright" in text_of(package).lower(), package
    for package, words in COMPILED_IN.items():
        assert words in text_of(package), package
