import csv
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_tfs.errors import BadRecord, InvalidInput
from sagemaker_tfs.formats.csv import reader as csv_reader
from sagemaker_tfs.formats.csv import writer as csv_writer
from sagemaker_tfs.formats.csv.layout import LayoutQuery
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.options import ModelOptions, TableOptions
from sagemaker_tfs.tensors import dtypes
from tests.support.samples import signature

NUMBERS = signature(features=("float32", (-1, 3)))
COLUMN = signature(x=("float32", (-1,)))
IDS = signature(x=("int32", (-1, -1)))
TEXT = signature(text=("string", (-1,)))
NAMED = signature(age=("float32", (-1,)), home_city=("string", (-1,)), id=("int64", (-1,)))
WITH_VECTOR = signature(point=("float32", (-1, 2)), flag=("bool", (-1, 1)))


def decode(text, model=NUMBERS, table=None, is_piece=False, **parameters):
    data = text.encode() if isinstance(text, str) else text
    options = ModelOptions(table=TableOptions(**table or {}))
    body = Body(data, parameters=parameters, options=options, is_piece=is_piece)
    inputs = csv_reader.decode(body, model)
    kept = {f"kept {name}": column.values for name, column in inputs.kept.items()}
    return {name: array.tolist() for name, array in {**inputs.arrays, **kept}.items()}


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,3\n4,5,-6",
        "\ufeff1,2.5,3\r\n4,5,-6\r\n",
        "1,2.5,3\r4,5,-6\r",
        "\n1,2.5,3\n\n \n4,5,-6\n\n,,\n \n",
        "1;2.5;3\n4;5;-6",
        "1;2,5;3\n4;5;-6",
        "1\t2.5\t3\n4\t5\t-6",
        "sep=;\r\n1;2.5;3\r\n4;5;-6",
        '"1", "2.5", "3"\n 4 , 5. , -6.0',
        "True,2.5,3\n4,5,-6",
        "+1,25e-1,003\n4,5,-6",
        "a,b,c\n1,2.5,3\n4,5,-6",
        "Sales, by region\n\na;b;c\n1;2.5;3\n4;5;-6",
        "Report,,\na,b,c\n1,2.5,3\n4,5,-6",
        '"a\nb",b,c\n1,2.5,3\n4,5,-6',
        ",a,b,c\n0,1,2.5,3\n1,4,5,-6",
        "1,2.5,3,\n4,5,-6,",
        "a,b,c\n1,2.5,3,\n4,5,-6,",
        ',,\nReport,,\n,,\na,b,c\n1,2.5,3\n4,5,-6\n,,\n"","",""\n',
        "features2,features1,features0\n3,2.5,1\n-6,5,4",
        "features_3,features_1,features_2\n3,1,2.5\n-6,4,5",
        "Na,K,Ca\n1,2.5,3\n4,5,-6",
        "id,features_2,features_0,features_1\n7,3,1,2.5\n8,-6,4,5",
    ],
)
def test_numbers_as_people_save_them(text):
    assert decode(text) == {"features": [[1, 2.5, 3], [4, 5, -6]]}


@pytest.mark.parametrize(
    "text",
    [
        'age,home_city,id\n30,007,9007199254740993\n41.5,"a,\nb",2',
        'ID,Home City,AGE\n9007199254740993,007,30\n2.0,"a,\nb",41.5',
        'age , home_city , id\n30 , 007 , 9007199254740993\n41.5, "a,\nb", 2',
        'Customers\n\nnote;age;home_city;id\nx;30;007;9007199254740993\n;41,5;"a,\nb";2',
    ],
)
def test_a_header_maps_columns_to_inputs(text):
    expected = {"age": [30, 41.5], "home_city": [b"007", b"a,\nb"], "id": [9007199254740993, 2]}
    assert decode(text, NAMED) == expected


@pytest.mark.parametrize(
    ("text", "parameters", "expected"),
    [
        ("one; two\n three\tfour\n", {}, [b"one; two", b" three\tfour"]),
        ('1\n""\n\n007', {}, [b"1", b"", b"007"]),
        ("slow, but good\nno, thanks", {}, [b"slow, but good", b"no, thanks"]),
        ('text\nslow, but good\n"no, ""thanks"""', {}, [b"slow, but good", b'no, "thanks"']),
        ("review\n,\nno, thanks", {"header": "present"}, [b",", b"no, thanks"]),
        ("id,review\n1,good", {"header": "absent"}, [b"id,review", b"1,good"]),
        ("Text!\ngood", {}, [b"Text!", b"good"]),
        ("Nice, text.\nno, thanks", {}, [b"Nice, text.", b"no, thanks"]),
        ("yes,please\ngood", {}, [b"yes,please", b"good"]),
        (",review\n0,good", {"header": "present"}, [b"good"]),
        ("review\ngood", {}, [b"review", b"good"]),
        ("review\ngood", {"header": "present"}, [b"good"]),
        ("id,Text\n1,good", {}, [b"good"]),
        ("text\ngood", {"header": "absent"}, [b"text", b"good"]),
        ("é".encode("cp1252"), {"charset": "cp1252"}, ["é".encode()]),
    ],
)
def test_text_stays_text(text, parameters, expected):
    assert decode(text, TEXT, **parameters) == {"text": expected}


def test_only_quotes_keep_spaces_in_a_table():
    table = decode('age,id,home_city\n1,1, a b \n2,2," c , "\n3,3,5" nail ', NAMED)
    assert table["home_city"] == [b"a b", b" c , ", b'5" nail']


def test_shapes():
    assert decode("1\n2", COLUMN) == {"x": [1, 2]}
    assert decode("0,1,2\n1,2,3", header="present") == {"features": [[1, 2, 3]]}
    assert decode("1,2,3,4", signature(x=("uint8", (-1, 2, 2)))) == {"x": [[[1, 2], [3, 4]]]}
    assert decode("point[1],flag,point[0]\n2,TRUE,1", WITH_VECTOR) == {
        "point": [[1, 2]],
        "flag": [[True]],
    }


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        ("1,abc,3", NUMBERS, "line 1, column 2.*'abc'"),
        ("1,2,3\n\n4,,6", NUMBERS, "line 3, column 2.*empty"),
        ("1,2,3\n4,5", NUMBERS, "line 2, column 3: expected 3 columns.*got 2"),
        ("1,2,3\n4,5,6,7", NUMBERS, "line 2, column 4"),
        ("NA,NA,NA\n1,2,3", NUMBERS, "line 1, column 1"),
        ("NA,n.a.,NA\n1,2,3", NUMBERS, "line 1, column 1"),
        ("#REF!,oops,null\n1,2,3", NUMBERS, "line 1, column 1"),
        ("tbd,tbd,tbd\n1,2,3", NUMBERS, "line 1, column 1"),
        ("1,2,3\n,,\n4,5,6", NUMBERS, "line 2, column 1.*whole row is empty"),
        (",,\n4,5,6", NUMBERS, "line 1, column 1.*whole row is empty"),
        ("a;b;c\n;;\n4;5;6", NUMBERS, "line 2, column 1.*whole row is empty"),
        ("1\t2\t3\n\t\t\n4\t5\t6", NUMBERS, "line 2, column 1.*whole row is empty"),
        ('1\n""\n2', COLUMN, "line 2, column 1.*whole row is empty"),
        ("age,home_city,id\n,,\n1,a,2", NAMED, "line 2, column 1.*whole row is empty"),
        ("a,b,c\n1,2,\n4,5,6", signature(x=("float32", (-1, -1))), "line 2, column 3"),
        ("a,b,c\nd,e,f\n1,2,3", NUMBERS, "line 2, column 1"),
        ("1_000,2,3", NUMBERS, "line 1, column 1"),
        ("1,234;2;3", NUMBERS, "line 1, column 1.*thousands"),
        ("1.234;2,5;3", NUMBERS, "line 1, column 1.*thousands"),
        ('1,2,3\n"4,5,6', NUMBERS, "line 2.*quote"),
        (b"1,2,3\n\xe9,5,6", NUMBERS, "line 2.*UTF-8"),
        ("a,b,c\n", NUMBERS, "line 1.*header"),
        ("", NUMBERS, "empty"),
        ("$5\n6", COLUMN, "line 1, column 1"),
        ("x\n1,5\n2,5", COLUMN, "line 2, column 2"),
        ("error\n1\n2", COLUMN, "line 1: 'error' could be a header.*header=present.*'x'.*columns"),
        ("error,\n1,\n2,", COLUMN, "line 1: 'error' could be a header"),
        ("error\n1,2,3\n4,5,6", NUMBERS, "line 1: 'error' could be a header"),
        (",error,\n1,2,3", NUMBERS, "line 1: 'error' could be a header"),
        ("0,1,2\n0.5,2,3", NUMBERS, "line 1.*pandas.*header=present.*header=absent"),
        ("0, 1, 2\n1,2,3\n1e-05,2,3", NUMBERS, "line 1.*pandas"),
        ('"0";"1";"2"\r\n0,5;2;3', NUMBERS, "line 1.*pandas"),
        (",0,1,2\n0,0.5,2,3", NUMBERS, "line 1.*pandas"),
        ("id,review\n1,good\n2,bad", TEXT, "line 1.*header or a text.*'text'.*header=absent"),
        ("review,label\ngood film,pos\nbad,neg", TEXT, "line 1.*header or a text"),
        ('review,date\n"good, really",2024-01-05', TEXT, "line 1.*header or a text"),
        ("id;review\na1;good\na2;bad", TEXT, "line 1.*header or a text"),
        ("review-text,stars (1-5)\ngood,4", TEXT, "line 1.*header or a text"),
        ('"Great" he said', TEXT, "line 1: a line that starts with a quote must end with one"),
        ("a\x1fb", TEXT, r"line 1.*U\+001F"),
        ("0,1,2\n3,4,5", NUMBERS, "line 1.*pandas"),
        ("0,1,2\n" + "3,4,5\n" * 20 + "0.5,1,2", NUMBERS, "line 1.*pandas"),
        ("0,1,2,3\n7,7,9,2", IDS, "line 1.*pandas"),
        ("0,1\n1.0,2", signature(x=("float32", (-1, 2))), "line 1.*pandas"),
        ("Reviews\n\ntext\ngood, really", TEXT, "line 3.*header or a text"),
        ("Reviews\nid;text\na;good", TEXT, "line 2.*header or a text"),
        ("0\n0.5\n1.0", COLUMN, "line 1.*pandas"),
        ("features_0,features_1,features_7\n1,2,3", NUMBERS, "line 1.*no gap.*0, 1, 7"),
        ("features_2,features_3,features_4\n1,2,3", NUMBERS, "line 1.*from 0 or 1"),
        ("point_0,point_2,flag\n1,2,true", WITH_VECTOR, "line 1.*no gap"),
        ("30,Oslo,1", NAMED, "line 1.*header row"),
        ("age,id\n30,1", NAMED, "line 1: expected a header row that names 'home_city', among"),
        ("age,Age,home_city,id\n1,2,a,3", NAMED, "line 1, column 2.*twice"),
        ("age,home_city,id\n30,Oslo,1.5", NAMED, "line 2, column 3.*whole number"),
        ("age,home_city,id\n30,Oslo,9.0072E+15", NAMED, "line 2, column 3"),
        ("1\n300", signature(x=("uint8", (-1,))), "line 2, column 1.*uint8"),
    ],
)
def test_refusals_name_the_place(text, model, message):
    with pytest.raises(InvalidInput, match=message):
        decode(text, model)


PEOPLE = {"columns": ("key", "age", "home_city", "id"), "keep": ("key",)}
POINTS = {"columns": ("key", "a", "b", "c"), "keep": ("key",)}


@pytest.mark.parametrize(
    "text",
    [
        "007,30,Oslo,1\nb,41,Lima,2",
        "007;30;Oslo;1\r\nb;41,0;Lima;2\r\n;;;\r\n",
        "007 , 30 , Oslo , 1,\nb,41,Lima,2,",
        "Key,Age,Home City,ID\n007,30,Oslo,1\nb,41,Lima,2",
        "Customers\nid,age,note,key,home_city\n1,30,x,007,Oslo\n2,41,y,b,Lima",
    ],
)
def test_declared_columns_stand_in_for_a_header(text):
    assert decode(text, NAMED, PEOPLE) == {
        "age": [30, 41],
        "home_city": [b"Oslo", b"Lima"],
        "id": [1, 2],
        "kept key": ["007", "b"],
    }


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("007,1,2,3", POINTS),
        ("c,b,a,key\n3,2,1,007", POINTS),
        ("a,key,b,c\n1,007,2,3", {"keep": ("key",)}),
        (",key,a,b,c\n0,007,1,2,3", {"keep": ("key",)}),
    ],
)
def test_kept_columns_are_not_features_of_a_vector(text, table):
    assert decode(text, NUMBERS, table) == {"features": [[1, 2, 3]], "kept key": ["007"]}


def test_kept_columns_beside_text():
    expected = {"text": [b"good, really"], "kept key": ["1"]}
    assert decode('key,review\n1,"good, really"', TEXT, {"keep": ("key",)}) == expected
    table = {"columns": ("key", "review"), "keep": ("key",)}
    assert decode("1;good, really\n2;bad", TEXT, table) == {
        "text": [b"good, really", b"bad"],
        "kept key": ["1", "2"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,,3\n,,\nNA,n.a.,null\n,,\n", [[1, -1, 3], [-1, -1, -1], [-1, -1, -1]]),
        ("NA,n.a.,NA\n1,2,", [[-1, -1, -1], [1, 2, -1]]),
        ("1,2,\n4,5,", [[1, 2, -1], [4, 5, -1]]),
        (",,", [[-1, -1, -1]]),
    ],
)
def test_missing_values(text, expected):
    assert decode(text, table={"missing": -1}) == {"features": expected}


def test_a_later_row_that_spells_the_columns_is_data():
    assert decode("bob\nName", TEXT, {"columns": ("name",)}) == {"text": [b"bob", b"Name"]}


def test_a_piece_has_no_padding():
    assert decode("a,b\n,\n", signature(x=("string", (-1, 2))), is_piece=True)["x"][1:] == [
        [b""] * 2
    ]
    table = decode("1,2,3\n,,\n", table={"missing": 0}, is_piece=True)
    assert table == {"features": [[1, 2, 3], [0, 0, 0]]}


@pytest.mark.parametrize(
    ("text", "model", "table", "message"),
    [
        ("a,30,Oslo", NAMED, PEOPLE, "line 1, column 4: expected 4 columns"),
        ("a,30,Oslo,1,2", NAMED, PEOPLE, "line 1, column 5: expected 4 columns"),
        ("key,age,town,id\na,30,Oslo,1", NAMED, PEOPLE, "line 1.*lacks 'home_city'"),
        ("key,a,b,d\n0,1,2,3", NUMBERS, POINTS, "line 1.*does not have 'c'"),
        ("0,1,2,3", NUMBERS, {"keep": ("key",)}, "names 'key'.*`.table. columns`"),
        ("a,30,Oslo,", NAMED, PEOPLE | {"missing": math.nan}, "column 4.*int64 cannot hold"),
        ("7,1,2,3\nkey,a,b,c\n0,1,2,3", NUMBERS, POINTS, "line 2, column 2"),
        ("key,a,b\n0,1,2", NUMBERS, {"keep": ("key",)}, "got 2 columns beside the kept 'key'"),
        ("Report,,\n,,\n1,2,3", NUMBERS, {"missing": 0}, "line 1.*a header or a bad record"),
        ("1,oops,3", NUMBERS, {"missing": 0}, "line 1, column 2.*'oops'"),
    ],
)
def test_refusals_with_options(text, model, table, message):
    with pytest.raises(InvalidInput, match=message):
        decode(text, model, table)


def test_the_first_piece_must_be_in_the_order_of_the_others():
    with pytest.raises(InvalidInput, match="later pieces have no header"):
        decode("key,b,a,c\n0,1,2,3", NUMBERS, POINTS, is_piece=True)
    with pytest.raises(InvalidInput, match=r"`\[table\] columns`.*first piece only"):
        decode("30,Oslo,1", NAMED, is_piece=True)


@pytest.mark.parametrize(
    ("text", "model"),
    [("features_2,features_1,features_0\n3,2,1", NUMBERS), ("id,text\n1,good", TEXT)],
)
def test_a_job_refuses_a_header_without_which_later_pieces_would_be_misread(text, model):
    with pytest.raises(BadRecord, match=r"line 1.*first piece only.*`\[table\] columns`"):
        decode(text, model, is_piece=True)
    header, row = text.split()
    table = {"columns": tuple(header.split(","))}
    assert decode(row, model, table, is_piece=True) == decode(text, model)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("price\n1\n2", {"header": "present"}, [1, 2]),
        ("Prices\nX\n1\n2", {}, [1, 2]),
        ("price\n1\n2", {"table": {"columns": ("price",)}}, [1, 2]),
        (",price\n0,1\n1,2", {}, [1, 2]),
        ("0\n1.5", {"header": "present"}, [1.5]),
        ("0\n1.5", {"header": "absent"}, [0, 1.5]),
        ("0\n1.5\n2", {}, [0, 1.5, 2]),
        ("1,5\n1,250", {"decimal": "comma"}, [1.5, 1.25]),
    ],
)
def test_a_lone_column(text, options, expected):
    assert decode(text, COLUMN, **options) == {"x": expected}


@pytest.mark.parametrize("text", ["0,1,2\n3,4,5", "0,1\n1,0", "0,1,2,3,4", "0,1,2,4\n0,1,2,3"])
def test_a_short_or_lone_count_from_zero_is_data(text):
    assert decode(text, IDS) == {"x": [list(map(int, row.split(","))) for row in text.split()]}


def test_a_declared_header_of_several_columns_must_name_the_text():
    with pytest.raises(BadRecord, match="line 1: expected a column named after the input, 'text'"):
        decode("review,label\ngood,pos", TEXT, header="present")


def test_a_string_that_is_not_text_is_written_as_in_json():
    outputs = {"y": dtypes.strings([b"\xff", "é".encode()])}
    assert csv_writer.records(outputs) == [b'"{""b64"":""/w==""}"', "é".encode()]


def test_declared_columns_may_have_gaps_in_their_numbers():
    table = {"columns": ("features_0", "features_1", "features_7")}
    assert decode("1,2,3", table=table) == {"features": [[1, 2, 3]]}


@pytest.mark.parametrize("between", [0, 60_000])
@pytest.mark.parametrize("quote", ["", '"'])
def test_the_decimal_mark_does_not_depend_on_the_length(between, quote):
    rest = f";7;{quote}7{quote}\n" + "1;7;7\n" * between + "2,5;7;7"
    with pytest.raises(BadRecord, match=r"line 1, column 1.*thousands"):
        decode("1.234" + rest)
    assert decode("1,250" + rest)["features"][0] == [1.25, 7, 7]


def test_a_comma_in_text_is_no_decimal_mark():
    assert decode("age;id;home_city\n1.250;1;2,5", NAMED)["age"] == [1.25]


def test_a_piece_of_a_job_must_show_or_declare_its_decimal_mark():
    with pytest.raises(BadRecord, match="decimal=point"):
        decode("1.250;7;7", is_piece=True)
    assert decode("1.250;7;7", is_piece=True, decimal="point") == {"features": [[1.25, 7, 7]]}
    assert decode("1.250;7;0.5", is_piece=True) == {"features": [[1.25, 7, 0.5]]}


def test_a_fault_has_its_place_in_fields():
    with pytest.raises(BadRecord) as caught:
        decode("a,b,c\r1,2,3\r4,x,6")
    assert caught.value.fields == {
        "line": 3,
        "column": 2,
        "subject": "input 'features'",
        "reason": "expected a float32 number, got 'x'",
    }


def test_a_declared_layout_leaves_nothing_to_detect():
    above = "Sales\na;b;c\n"
    with pytest.raises(LayoutQuery) as caught:
        decode(above + "0,5;0;0", query="layout")
    layout = caught.value.fields["parameters"]
    assert decode(above + "1,250;2;3", **layout) == {"features": [[1.25, 2, 3]]}
    with pytest.raises(BadRecord, match=r"line 4, column 1.*whole row is empty"):
        decode(above + "1;2;3\n;;", **layout)


@pytest.mark.parametrize("model", [NUMBERS, NAMED, TEXT])
@pytest.mark.parametrize(
    "layout", ["x", "comma-0-0", "comma-999999999-0", "comma-1-999999999-header", "tab-2-0-header"]
)
def test_a_layout_that_does_not_fit_is_refused(model, layout):
    with pytest.raises(InvalidInput):
        decode("1,2,3\n4,5,6", model, layout=layout)


def test_outputs_are_written_in_natural_order():
    outputs = {f"output_{n}": np.array([n]) for n in (10, 2, 1)}
    assert csv_writer.header(outputs) == b"output_1,output_2,output_10"
    assert csv_writer.records(outputs) == [b"1,2,10"]


def test_one_short_row_among_many():
    rows = ["1,2,3"] * 100_000
    rows[77_776] = "1,2"
    with pytest.raises(InvalidInput, match="line 77777,"):
        decode("\n".join(rows))


@given(
    st.lists(st.tuples(*[st.floats(width=32, allow_nan=False)] * 3), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_both_paths_read_what_the_csv_module_writes(monkeypatch, rows, separator, quoting):
    monkeypatch.setattr(csv_reader, "PIECE_BYTES", 50)
    csv.writer(stream := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    assert decode(stream.getvalue()) == {"features": [list(row) for row in rows]}


@given(st.lists(st.text(st.sampled_from('",\r\n a=é')), min_size=1))
def test_output_reads_back(strings):
    outputs = {
        "b": np.ones((len(strings), 2), int),
        "a": dtypes.strings([s.encode() for s in strings]),
    }
    text = b"\n".join(csv_writer.records(outputs)).decode()
    assert list(csv.reader(io.StringIO(text, newline=""))) == [[s, "1", "1"] for s in strings]
