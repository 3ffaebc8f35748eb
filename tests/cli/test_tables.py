"""A file is never read as another table, and no line goes missing, which would shift the ids."""

import pytest

LOGITS = [9.5, 1.5, 0.25]


@pytest.mark.parametrize(
    ("text", "doubt", "column"),
    [
        ("logit,token_id\n9.5,17\n1.5,42\n0.25,3\n", 'column 2 "token_id"', 1),
        ("logit;rank\n9,5;1\n1,5;2\n0,25;3\n", 'column 2 "rank"', 1),
        ("9.5\t17\n1.5\t42\n0.25\t3\n", "column 2", 1),
        ("prob,logit,count\n0.9,9.5,17\n0.07,1.5,4\n0.03,0.25,0\n", 'column 3 "count"', 2),
        (",logit,id\n0,9.5,17\n1,1.5,42\n2,0.25,3\n", 'column 3 "id"', 2),
    ],
)
def test_a_column_that_may_be_ids_is_named_and_column_chooses(cli, text, doubt, column):
    message = cli.refuses(stdin=text)
    assert doubt in message and "--column=" in message
    cli.assert_reads(LOGITS, f"--column={column}", stdin=text)


def test_column_all_keeps_every_column(cli):
    text = "logit,token_id\n9.5,17\n1.5,42\n"
    assert '"token_id"' in cli.refuses(stdin=text)
    assert cli("sample", "--temperature=0", "--column=all", stdin=text).stdout == "1\n1\n"


def test_column_ignores_words_in_the_others(cli):
    text = 'token,logit,note\nthe,9.5,x\n",",1.5,y\n"#",0.25,z\n'
    cli.assert_reads(LOGITS, "--column=2", stdin=text)


@pytest.mark.parametrize("column", ["0", "3", "-1", "logit"])
def test_a_column_that_is_not_there(cli, column):
    assert "from 1 to 2" in cli.refuses(f"--column={column}", stdin="9.5,17\n1.5,42\n")


@pytest.mark.parametrize("first", ["O.5", "l.5", "-O.25", "I0", "S.5", "x.5"])
def test_a_mistyped_first_value_is_no_title(cli, first):
    assert "line 1: " in cli.refuses(stdin=f"{first}\n1.5\n9.5\n")


@pytest.mark.parametrize("flag", ["--index_column=yes", "--column=2"])
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_row_that_looks_like_a_comment_is_refused_by_line(cli, flag, line):
    lines = ["a 1.5", "b 0.5"]
    lines.insert(line - 1, "# 9.5")
    assert f'line {line}: "# 9.5"' in cli.refuses(flag, stdin="\n".join(lines))


def test_a_quoted_label_is_no_comment_and_words_still_are(cli):
    text = '# from step seven\na 1.5\n"#" 9.5\nb 0.5\n'
    cli.assert_reads([1.5, 9.5, 0.5], "--index_column=yes", stdin=text)


@pytest.mark.parametrize(
    "text",
    [
        "[1,9]\n[9,1]",
        "\ufeff[1, 9]\r\n\r\n[9, 1]\r\n",
        '{"step": 0, "logits": [1, 9]}\n{"step": 1, "logits": [9, 1]}\n',
        "[[1,9]]\n[[9,1]]\n",
        "[\n[1,9],\n[9,1]\n]\n",
    ],
)
def test_json_lines_are_rows(cli, text):
    cli.assert_reads([[1, 9], [9, 1]], stdin=text)


@pytest.mark.parametrize("last", ["[9]", "[9,1", "oops", '{"logits": null}'])
def test_a_bad_json_line_is_not_dropped(cli, last):
    assert "standard input: " in cli.refuses(stdin=f"[1,9]\n[2,8]\n{last}\n")


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [
        ("token,logit\nthe,\ncat,2.25\nmat,9.5\n", 2, 2),
        ("token;logit\nthe;n/a\ncat;2,25\nmat;9,5\n", 2, 2),
        ("token,logit\nthe\ncat,2.25\nmat,9.5\n", 2, 2),
        ("logit,token\n,the\n2.25,cat\n9.5,mat\n", 2, 1),
        ("the,\ncat,2.25\nmat,9.5\n", 1, 2),
    ],
)
def test_a_first_token_without_its_logit_is_no_header(cli, text, line, column):
    assert f"line {line}" in cli.refuses(f"--column={column}", stdin=text)


def test_a_padded_title_above_a_header_is_skipped(cli):
    text = "Step seven,\ntoken,logit\nthe,9.5\ncat,1.5\nmat,0.25\n"
    cli.assert_reads(LOGITS, "--column=2", stdin=text)


@pytest.mark.parametrize("header", ["Logit;Prob", "score;p", "z;log_prob"])
def test_columns_of_quantities_are_not_tokens(cli, header):
    text = f"{header}\n2.0;0.88\n0.0;0.12\n"
    assert "--column=" in cli.refuses(stdin=text)
    cli.assert_reads([2, 0], "--column=1", stdin=text)


def test_the_advice_for_a_numbered_dump_works(cli):
    text = "0: 0.5\n1: 7.5\n2: 2.25\n"
    assert "--index_column=yes" in cli.refuses(stdin=text)
    cli.assert_reads([0.5, 7.5, 2.25], "--index_column=yes", stdin=text)
