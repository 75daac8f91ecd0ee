"""However a CSV is cut, it gets the answers that it would get in one request."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagemaker_tfs.errors import SetupError
from tests.support.servers import MODELS, write

CITIES = {"Oslo": 0, "São Paulo": 1, "007": 2, "Washington, DC": 3, 'a "b"\nc': -1, "x;y\r\n": -1}


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def customers(count):
    return ["id,city,age", *(f"{i},Oslo,{i % 90}" for i in range(count))]


def answers(count):
    return [{"city_index": 0, "key": i, "score": i % 90 / 2} for i in range(count)]


@settings(max_examples=60)
@given(
    cities=st.lists(st.sampled_from(list(CITIES)), min_size=1, max_size=40),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "Customers of 2024\n\n"]),
    gaps=st.sets(st.integers(0, 40), max_size=3),
    padding=st.integers(0, 3),
    piece_bytes=st.integers(1, 300),
    single_record=st.booleans(),
    output=st.sampled_from(["out.csv", "out.jsonl"]),
)
def test_any_cut_of_any_layout(
    score, cities, separator, end, top, gaps, padding, piece_bytes, single_record, output
):
    text = top + separator.join(["age", "id", "city"]) + end
    for index, city in enumerate(cities):
        cell = '"{}"'.format(city.replace('"', '""'))
        if index in gaps:
            text += end
        text += separator.join([str(index), str(index), cell]) + end
    text += (separator * 2 + end) * padding
    got = score(
        "customers", text, output=output, piece_bytes=piece_bytes, single_record=single_record
    )
    expected = [
        {"city_index": CITIES[city], "key": index, "score": index / 2}
        for index, city in enumerate(cities)
    ]
    if output == "out.csv":
        rows = [",".join(map(str, row.values())) for row in expected]
        assert got.decode().splitlines() == ["city_index,key,score", *rows]
    else:
        assert records(got) == expected


def test_no_row_is_lost_in_a_file_longer_than_the_look_ahead(score):
    got = score("customers", "\n".join(customers(90_000)), piece_bytes=300_000)
    assert records(got) == answers(90_000)


@pytest.mark.parametrize(
    ("header", "answer"), [("", ""), ("sep=,\n", ""), ("a,b,c,d\n", "scores_0,scores_1\n")]
)
def test_the_output_has_a_header_if_the_input_has(score, header, answer):
    text = header + "".join(f"{i},0,0,0\n" for i in range(30))
    expected = answer + "".join(f"{i}.0,{i / 2}\n" for i in range(30))
    assert score("tabular", text, output="out.csv").decode() == expected
    assert score("tabular", text, output="out.csv", single_record=True).decode() == expected


@pytest.mark.parametrize("mode", ["single_record", "opaque_replies"])
def test_a_header_that_holds_numbers_is_repeated(score, mode):
    text = "0,1,2,3\n" + "".join(f"{i},0,0,0\n" for i in range(6))
    got = score("tabular", text, kind="text/csv; header=present", piece_bytes=30, **{mode: True})
    assert [row[0] for row in records(got) if row] == list(range(6))
    text = "id,city,age,2024\n" + "".join(f"{i},Oslo,{i},9\n" for i in range(6))
    got = score("customers", text, piece_bytes=30, **{mode: True})
    assert list(filter(None, records(got))) == answers(6)


def test_a_job_cannot_declare_a_header_for_every_piece(score):
    with pytest.raises(SetupError, match="first row of every piece"):
        options = {"as_job": True, "opaque_replies": True}
        score("tabular", "0,1,2,3\n" * 30, kind="text/csv; header=present", **options)


def test_a_first_row_with_gaps_is_not_repeated_as_a_header(score):
    """Alone, it is two names either side of a comma."""
    got = score("gappy", "NA;4,5;NA;NA\n1;0;0;0\n" * 2, piece_bytes=21, opaque_replies=True)
    assert [row[0] for row in records(got)] == [9, 1, 9, 1]


def test_a_mark_in_a_few_lines_of_text_is_no_separator(score):
    assert score("encoded", "one\na;b\ntwo\nsix\nten\n;\n").split() == b"3 3 3 3 3 1".split()


@pytest.mark.parametrize("top", ["", "name,id,city,age\n"])
@pytest.mark.parametrize("as_job", [False, True])
def test_declared_columns_need_no_header(score, top, as_job):
    text = top + "".join(f"00{i},{i},Oslo,2\n" for i in range(40))
    got = score("listed", text, output="out.csv", as_job=as_job, opaque_replies=as_job)
    expected = ["name,city_index,key,score"] if top else []
    expected += [f"00{i},0,{i},1.0" for i in range(40)]
    assert got.decode().split() == expected


@pytest.mark.parametrize("single_record", [False, True])
@pytest.mark.parametrize("top", ["", "a,b,c,d\n"])
@pytest.mark.parametrize("empty", [{0}, {1, 2}, {15, 16}, set(range(5, 39))])
def test_empty_rows_are_records_except_at_the_end(score, top, empty, single_record):
    rows = [",,,\n" if i in empty else f"{i + 1},0,0,0\n" for i in range(40)]
    text = top + "".join(rows) + ",,,\n" * 30
    got = records(score("gappy", text, piece_bytes=30, single_record=single_record))
    assert [row[0] for row in got] == [0 if i in empty else i + 1 for i in range(40)]
    with pytest.raises(SetupError, match=f"line {min(empty) + 1 + bool(top)}, column 1"):
        score("tabular", text, piece_bytes=30, single_record=single_record)


def test_empty_text_is_a_record_even_at_the_end(score):
    assert score("encoded", 'one\n""\n\n"a;b"\n""\n', piece_bytes=1).split() == b"3 0 3 0".split()


def test_a_decimal_comma_holds_for_pieces_that_do_not_show_it(score):
    rows = ["1;0;0;0"] * 30 + ["0,5;0;0;0"] + ["1;0;0;0"] * 30 + ["1,125;0;0;0"]
    assert [row[0] for row in records(score("tabular", "\n".join(rows)))[30::31]] == [0.5, 1.125]


@pytest.mark.parametrize("single_record", [False, True])
def test_a_thousands_separator_is_refused_far_from_the_decimal_comma(score, single_record):
    rows = ["0,5;0;0;0"] + ["1;0;0;0"] * 40 + ["1.125;0;0;0"]
    with pytest.raises(SetupError, match=r"line 42, column 1.*thousands"):
        score("tabular", "\n".join(rows), single_record=single_record)


@pytest.mark.parametrize("single_record", [False, True])
@pytest.mark.parametrize("line", [2, 3, 17, 44, 61])
@pytest.mark.parametrize("bad", ["7,Oslo,old", "7,Oslo", "id,city,age", '7,"Oslo,3'])
def test_a_bad_row_is_named_by_its_line_in_the_file(score, line, bad, single_record):
    rows = customers(60)
    rows[line - 1] = bad
    with pytest.raises(SetupError, match=rf"in\.csv: line {line}\b"):
        score("customers", "\n".join(rows), single_record=single_record)


def test_lines_count_titles_blanks_and_breaks_in_cells(score):
    rows = ["Customers", "", *customers(20), '1,"two\nlines",3', "", *customers(20)[1:], "1,Oslo,x"]
    with pytest.raises(SetupError, match="line 47, column 3"):
        score("customers", "\r\n".join(rows))


def test_a_decimal_comma_at_the_end_of_a_long_file_holds_from_its_start(score):
    rest = ";0;0;0\n" + f"1;0;0;{0:0200}\n" * 6000 + "2,5;0;0;0"
    with pytest.raises(SetupError, match=r"line 1, column 1.*thousands"):
        score("tabular", "1.250" + rest, piece_bytes=100_000)
    assert records(score("tabular", "1,250" + rest, piece_bytes=100_000))[0][0] == 1.25


@pytest.mark.parametrize("text", ["error\n1\n2", "0\n0.5\n1.5"])
def test_a_doubtful_header_must_be_declared(score, text):
    with pytest.raises(SetupError, match=r"in\.csv: line 1: .*header=present"):
        score("affine", text)
    assert len(records(score("affine", text, kind="text/csv; header=present", piece_bytes=1))) == 2


def test_a_later_piece_that_starts_like_a_header_is_data(score):
    got = score("tabular", "9,0,0,0\n" * 2 + "0,1,2,3\n0.5,0,0,0\n", piece_bytes=18)
    assert [row[0] for row in records(got)] == [9, 9, 20, 0.5]
    assert score("encoded", "a, b\nimage_bytes", piece_bytes=1).split() == [b"4", b"11"]


def test_each_record_runs_once_also_when_its_piece_fails(score):
    (before,) = records(score("total", "0"))
    assert records(score("total", "1\n1\n1\n1")) == [before + n for n in (1, 2, 3, 4)]
    with pytest.raises(SetupError, match=r"lines 1 to 4: (?s:.*)--single-record"):
        score("total", "10\n10\n-1\n10")
    assert records(score("total", "0")) == [before + 4 + 29]


def test_a_model_with_state_gets_its_pieces_in_order(command, own_models, tmp_path):
    write(tmp_path / "in.csv", "x\n" + "1\n" * 300)
    command(own_models / "total", "in.csv", "-o", "out.csv", "--single-record")
    assert (tmp_path / "out.csv").read_text().split() == [
        "total",
        *(f"{n + 1}.0" for n in range(300)),
    ]


def test_a_row_of_words_that_starts_a_piece_is_not_taken_for_a_header(score):
    with pytest.raises(SetupError, match="line 31, column 1"):
        score("tabular", "1,2,3,4\n" * 30 + "a,b,c,d\n" + "1,2,3,4\n" * 5, piece_bytes=80)


@pytest.mark.parametrize("charset", ["utf-16", "utf_16_le", "utf-32", "cp1252"])
def test_a_named_charset(score, charset):
    data = "\n".join(customers(30)).replace("Oslo", "São Paulo").encode(charset)
    got = records(score("customers", data, kind=f"text/csv; charset={charset}"))
    assert got == [answer | {"city_index": 1} for answer in answers(30)]


def test_gzip_in_and_out(score):
    data = gzip.compress("\n".join(customers(30)).encode())
    assert records(gzip.decompress(score("customers", data, "in.csv.gz", "o.jsonl.gz"))) == answers(
        30
    )
    with pytest.raises(SetupError, match="ended before"):
        score("customers", data[:-20], "in.csv.gz")


@pytest.mark.parametrize(("text", "message"), [("\n\n", "empty"), ("id,city,age\n", "header")])
def test_a_file_with_no_records(score, text, message):
    with pytest.raises(SetupError, match=message):
        score("customers", text)


def test_a_header_that_a_job_would_miss_gets_advice(transform, tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(customers(30)))
    result = transform("customers", "in.csv", "-o", "out.csv")
    assert "30 records" in result.stdout and 'columns = ["id", "city", "age"]' in result.stderr
    rehearsal = transform("customers", "in.csv", "-o", "job.csv", "--as-job")
    assert rehearsal.returncode == 1 and "line 12" in rehearsal.stderr
    (tmp_path / "in.csv").write_text("name,id,city,age\n" + "a,1,Oslo,2\n" * 30)
    result = transform("listed", "in.csv", "-o", "out.csv")
    assert "30 records" in result.stdout and not result.stderr


def test_a_server_that_is_not_in_a_job(serve, command, tmp_path):
    """Its CSV has no header, so the columns' names come from its JSON."""
    (tmp_path / "in.csv").write_text("\n".join(customers(30)))
    options = ("--url", serve(MODELS / "customers").url, "--piece-mb", 0.0001)
    command(*options, "in.csv", "-o", "out.csv")
    expected = ["city_index,key,score", *(f"0,{i},{i / 2}" for i in range(30))]
    assert (tmp_path / "out.csv").read_text().split() == expected
