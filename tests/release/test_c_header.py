"""Today's tokendraw.h lays out everything that the release's has in the same way."""

import re
import subprocess

from tests.release.c_compiler import compile_c
from tests.support.server import BUNDLE


def facts_of(header):
    """C expressions whose values a binary has built in."""
    code = re.sub(r"//.*", "", header)
    facts = re.findall(r"\b(TOKENDRAW_\w+) =", code)
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, re.DOTALL):
        fields = re.findall(r"(\w+);", body)
        if "struct_size" not in fields:
            facts.append(f"sizeof({struct})")
        for field in fields:
            facts += [f"offsetof({struct}, {field})", f"sizeof((({struct}*)0)->{field})"]
    return facts


def values_of(facts, include, program):
    prints = "".join(f'printf("%ld\\n", (long){fact});' for fact in facts)
    source = f"#include <stdio.h>\n#include <tokendraw.h>\nint main(void) {{ {prints} }}"
    printed = subprocess.check_output([compile_c(source, program, f"-I{include}")], text=True)
    return dict(zip(facts, printed.split(), strict=True))


def test_offsets_sizes_and_enum_values_are_unchanged(release, tmp_path):
    include = release / "kernels/capi"
    facts = facts_of((include / "tokendraw.h").read_text())
    assert {"TOKENDRAW_DTYPE_BF16", "sizeof(tokendraw_params)"} <= set(facts)
    released = values_of(facts, include, tmp_path / "released")
    assert values_of(facts, BUNDLE / "include", tmp_path / "today") == released


def test_the_functions_keep_their_signatures(release, tmp_path):
    """The compiler refuses a second declaration that differs from the first."""
    header = (release / "kernels/capi/tokendraw.h").read_text()
    declarations = re.findall(r"^\w.* tokendraw_\w+\(.*\);$", header, re.MULTILINE)
    assert declarations
    source = "\n".join(["#include <tokendraw.h>", *declarations])
    compile_c(source, tmp_path / "unused", "-fsyntax-only", f"-I{BUNDLE / 'include'}")
