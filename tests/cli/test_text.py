"""Text as people save it gives the right logits, or a message that names the cause."""

import io
from math import inf

import numpy as np
import pytest

ROWS = [[1.5, -0.25, -inf], [0.5, 3.0, -1.75]]
CSV = "1.5,-0.25,-inf\n0.5,3.0,-1.75\n"
COLUMN = "1.5\n-0.25\n-inf\n"
INDEXED = "0,1.5,-0.25,-inf\n1,0.5,3.0,-1.75\n"


def savetxt(array, **options):
    file = io.BytesIO()
    np.savetxt(file, array, **options)
    return file.getvalue()


SAME_ROWS = {
    "commas": CSV,
    "commas and spaces": CSV.replace(",", ", "),
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "aligned": "  1.5  -0.25   -inf \n  0.5   3.0   -1.75 \n",
    "no-break spaces": CSV.replace(",", "\u00a0"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted": '"1.5","-0.25","-inf"\n"0.5","3.0","-1.75"\n',
    "exponents": "+15E-1,-.25,-inf\n5e-01,3.,-1.750\n",
    "trailing delimiters": CSV.replace("\n", ",\n"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.strip(),
    "bom": "\ufeff" + CSV,
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "blank lines": "\n" + CSV.replace("\n", "\n \n,,\n"),
    "comments": "# 1 2 3\n" + CSV + "# end\n",
    "header": "the,cat,sat\n" + CSV,
    "numbered header": "token 0,token 1,token 2\n" + CSV,
    "title": "Logits of step 7\n" + CSV,
    "title and header": "Run 7,,\n2024-01-05 12:00,,\n\na,b,c\n" + CSV,
    "title in a legacy encoding": "Schätzung\n".encode("cp1252") + CSV.encode(),
    "excel's separator line": "sep=;\n" + CSV.replace(",", ";"),
    "pandas": ",0,1,2\n" + INDEXED,
    "pandas with names": ",a,b,c\n" + INDEXED,
    "numpy": savetxt(ROWS, header="a b c"),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_a_row_a_line(cli, name):
    cli.assert_reads(ROWS, stdin=SAME_ROWS[name])


@pytest.mark.parametrize(
    "text",
    [COLUMN, "logit\n" + COLUMN, "GPT-2, step 3\n\n" + COLUMN, ",0\n0,1.5\n1,-0.25\n2,-inf\n"],
)
def test_one_column_is_one_row(cli, text):
    cli.assert_reads(ROWS[0], stdin=text)


@pytest.mark.parametrize(
    "word",
    ["-inf", "-Inf", "-INF", "-Infinity", "-.inf", "-1.#INF", "-np.inf", "\u2212inf", "-\u221e"],
)
def test_spellings_of_minus_infinity(cli, word):
    cli.assert_reads([[-inf, 2, 1], [2, 1, -inf]], stdin=f"{word},2,1\n2,1,{word}\n")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("3,2,2,1\n0.5,1.5,2.5,3.5\n", [[3, 2, 2, 1], [0.5, 1.5, 2.5, 3.5]]),
        ("a,b,c\n0,1,2\n5,4,3\n", [[0, 1, 2], [5, 4, 3]]),
        ("1, 5\n3, 2\n", [[1, 5], [3, 2]]),
        ("0\n2\n1\n", [0, 2, 1]),
        ("0 1.5 2.5\n", [0, 1.5, 2.5]),
    ],
)
def test_plain_integers_are_logits(cli, text, rows):
    cli.assert_reads(rows, stdin=text)


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("0,1,2\n" + CSV, {"--header=yes": ROWS, "--header=no": [[0, 1, 2], *ROWS]}),
        ("1,2,3\n" + CSV, {"--header=yes": ROWS, "--header=no": [[1, 2, 3], *ROWS]}),
        ("Title\n0,1,2\n" + CSV, {"--header=yes": ROWS, "--header=no": [[0, 1, 2], *ROWS]}),
        ("My own title\n0 1 2\n" + CSV.replace(",", " "), {"--header=yes": ROWS}),
        ("0\n" + COLUMN, {"--header=yes": ROWS[0], "--header=no": [0, *ROWS[0]]}),
        ("Temperature 0.8\n" + CSV, {"--header=yes": ROWS}),
        ("Run\nTemperature 0.8\n" + COLUMN, {"--header=yes": ROWS[0]}),
        ("Temperature 0.8\n0,1,2\n" + CSV, {"--header=yes": ROWS}),
        ("Temperature 0.8\na,b,c\n" + CSV, {"--header=yes": ROWS}),
        ("464,11,3797\n" + CSV, {"--header=yes": ROWS}),
        ("a,b,c\n0,1,2\n" + CSV, {"--header=yes": ROWS}),
        ("the,7,cat\n" + CSV, {"--header=yes": ROWS}),
        (
            INDEXED,
            {"--index_column=yes": ROWS, "--index_column=no": [[0, *ROWS[0]], [1, *ROWS[1]]]},
        ),
        ("row,a,b,c\n0,1.5,-0.25,-inf\n", {"--index_column=yes": ROWS[0]}),
        ("id,logit\n464,1.5\n318,-0.25\n11,-inf\n", {"--index_column=yes": ROWS[0]}),
        ("token,logit\nthe,1.5\ncat,-0.25\nsat,-inf\n", {"--index_column=yes": ROWS[0]}),
        ("3,5\n2,5\n", {"--delimiter=space": [3.5, 2.5], "--delimiter=,": [[3, 5], [2, 5]]}),
        ("3,5\n2,5e-1\n", {"--delimiter=space": [3.5, 0.25]}),
        ("3,5\n2\n", {"--delimiter=space": [3.5, 2]}),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(cli, text, readings):
    message = cli.refuses(stdin=text)
    assert "standard input: line " in message
    for flag, rows in readings.items():
        assert flag in message
        cli.assert_reads(rows, flag, stdin=text)


@pytest.mark.parametrize(
    "first",
    ["n/a", "NA", "#N/A", "#DIV/0!", '""', "about 1.5", "1.5x", "(0.25)", "1e99", "\uff11.5"],
)
def test_a_damaged_first_value_is_not_taken_for_a_header(cli, first):
    assert "line 1: " in cli.refuses(stdin=f"{first}\n{COLUMN}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("a,b,c\n", 'line 1: field 1 is "a"'),
        (CSV + "1.5,2.5\n", "line 3: it has 2 fields, but line 1 has 3"),
        (CSV + "1.5\n", "line 1: "),
        (CSV + "1.5;2.5;3.5\n", "line 1: "),
        ("1.5 2.5 3.5\n" + CSV, 'line 1: field 1 is "1.5 2.5 3.5"'),
        ("1.5,oops\n" + CSV, 'line 1: field 2 is "oops"'),
        (CSV + "1.5,,2.5\n", 'line 3: field 2 is ""'),
        ("a,b,c\n1.5,2.5,\n", 'line 2: the value under "c" is missing'),
        ('1.5\n""\n2.5\n', "line 2: its value is missing"),
        ("1,500;2,250\n", "decimals or thousands"),
        ("1,5;2.25\n", "decimals or thousands"),
        ("1.5,-1e39\n", "float32"),
        ("1.5,0x10\n", 'field 2 is "0x10"'),
        ("1.5,\x1b[31m2\n", r'"\x1b[31m2"'),
    ],
)
def test_bad_text_names_its_cause(cli, text, cause):
    assert cause in cli.refuses(stdin=text)


def test_no_advice_to_drop_a_column_of_logits(cli):
    for above in ("", CSV):
        assert "--index_column" not in cli.refuses(stdin=above + "n/a,1.5,2.5\n")


@pytest.mark.parametrize("top", ["Title", "a,b,c", "5,9,7", "Title\n5,9,7"])
def test_saying_that_there_is_a_header_costs_no_row(cli, top):
    cli.assert_reads(ROWS, "--header=yes", stdin=f"{top}\n{CSV}")
