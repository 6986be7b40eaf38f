"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import datetime as dt
import io
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from minorant.cli.reading import delimited, formats, read_table

DATA = Path(__file__).parent / "data"
TABLES = ["faithful", "penguins"]


def text_of(name):
    return (DATA / f"{name}.csv").read_text()


def expected(name):
    """The table as pandas reads it, column by column."""
    frame = pd.read_csv(DATA / f"{name}.csv")
    return pa.Table.from_pandas(frame).to_pydict()


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(path), columns or None, **options)

    return read


def workbook(rows, corner=(0, 0), other_sheet=False):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet("Data")
        for i, row in enumerate(rows):
            sheet.write_row(corner[0] + i, corner[1], row)
        if other_sheet:
            book.add_worksheet("Notes").write(0, 0, "x")
    return out.getvalue()


def second_line(line):
    return lambda text: text.replace("\n", f"\n{line}\n", 1)


def quoted(text, between=","):
    return "".join(f'"{line}"\n'.replace(",", f'"{between}"') for line in text.splitlines())


def european(text):
    return text.replace(",", ";").replace(".", ",")


def thousands(text, mark):
    return re.sub(r"\b(\d)(\d{3}[.,]0)\b", rf"\1{mark}\2", text)


SAME_TABLE = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "cr with an empty line": lambda text: second_line("")(text).replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 50),
    "no last line end": str.rstrip,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "pipes": lambda text: text.replace(",", "|"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": european,
    "thousands commas": lambda text: thousands(quoted(text), ","),
    "thousands points": lambda text: thousands(european(text), "."),
    "thousands spaces": lambda text: thousands(european(text), "\u202f"),
    "quotes": quoted,
    "quotes and spaces": lambda text: quoted(text, " , "),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "trailing separators in some rows": lambda text: text.replace("\n", ",\n", 20),
    "leading separators": lambda text: "," + text.replace("\n", "\n,"),
    "empty line": second_line(""),
    "line of spaces": second_line("   "),
    "rows of separators": lambda text: text + ("," * text.split()[0].count(",") + "\n") * 3,
    "missing-value words": lambda text: text.replace(",,,,,,", ",NA,n/a,#N/A, NaN ,NULL,"),
}
SAME_TABLE_WITH_NOTICE = {
    "title": (lambda text: "Field report\n\n" + text, "above line 3"),
    "title with commas": (lambda text: "Wyoming, USA, 1985\n" + text, "above line 2"),
    "padded title": (lambda text: "Field report,\n,\n" + text, "above line 3"),
    "details": (lambda text: "Author,Ann\nRows,272\n\n" + text, "above line 4"),
    "comments": (lambda text: "# Made: Jan 2, 2024\n# Rows: 272\n" + text, "above line 3"),
    "separator line": (lambda text: "sep=;\n" + european(text), "above line 2"),
    "totals": (lambda text: text + "Total" + ",9" * text.split()[0].count(","), "a total"),
    "footnote": (lambda text: text + "\nSource: us" + "," * text.split()[0].count(","), "a note"),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("form", SAME_TABLE)
def test_form_gives_the_clean_table(read, name, form):
    sheet = read(SAME_TABLE[form](text_of(name)))
    assert sheet.table.to_pydict() == expected(name)
    assert sheet.table.schema == read_table(str(DATA / f"{name}.csv")).table.schema
    assert sheet.notices == []
    assert len(sheet.grid.written()) == len(sheet.grid.places) == len(sheet.table)


@pytest.mark.parametrize("name", TABLES)
def test_missing_words_thousands_and_windows_text_in_one_file(read, name):
    frame = pd.read_csv(DATA / f"{name}.csv").assign(Höhe=lambda f: f.iloc[:, -1] * 1000.0 + 0.5)
    cells = frame.assign(Höhe=frame.Höhe.map("{:,}".format))
    cells.loc[:2, "Höhe"], frame.loc[:2, "Höhe"] = ["NA", "n/a", "#N/A"], None
    sheet = read(cells.to_csv(index=False).encode("cp1252"))
    assert sheet.table.to_pydict() == pa.Table.from_pandas(frame).to_pydict()


@pytest.mark.parametrize("name", TABLES)
def test_a_units_row_or_a_dirty_cell_is_named(read, name):
    frame = pd.read_csv(DATA / f"{name}.csv").astype(object)
    with pytest.raises(ValueError, match=r"line 2, column '\w+': 'mm'"):
        read(second_line(",".join(["mm"] * frame.shape[1]))(text_of(name)))
    frame.iloc[100, -1] = "about 70"
    with pytest.raises(ValueError, match=f"line 102, column '{frame.columns[-1]}': 'about 70'"):
        read(frame.to_csv(index=False))


@pytest.mark.parametrize("name", TABLES)
def test_an_unlabelled_row_of_sums_is_skipped(read, name):
    frame = pd.read_csv(DATA / f"{name}.csv")
    sums = frame.sum(numeric_only=True).reindex(frame.columns).to_frame().T
    sheet = read(text_of(name) + sums.to_csv(index=False, header=False))
    assert sheet.table.to_pydict() == expected(name)
    assert f"line {len(frame) + 2}" in sheet.notices[0]


def test_known_labels_stay_labels(read):
    sheet = read("kids,ok\n1,TRUE\n2,true\n", levels={"Kids": ["1", "2", "3+"], "ok": ["True"]})
    assert sheet.table.to_pydict() == {"kids": ["1", "2"], "ok": ["True", "True"]}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("form", SAME_TABLE_WITH_NOTICE)
def test_skipped_rows_are_reported(read, name, form):
    change, notice = SAME_TABLE_WITH_NOTICE[form]
    sheet = read(change(text_of(name)))
    assert sheet.table.to_pydict() == expected(name)
    assert [notice in text for text in sheet.notices] == [True]


@pytest.mark.parametrize("name", [*TABLES, "galaxies"])
def test_file_without_header_keeps_its_first_row(read, name):
    sheet = read(text_of(name).split("\n", 1)[1])
    assert list(sheet.table.to_pydict().values()) == list(expected(name).values())
    assert sheet.table.column_names[0] == "column1"
    assert "no header" in sheet.notices[0]


@pytest.mark.parametrize("name", TABLES)
def test_parquet_and_xlsx_give_the_clean_table(read, name):
    table, parquet = expected(name), io.BytesIO()
    pq.write_table(pa.table(table), parquet)
    rows = [["Field report"], [], list(table), *zip(*table.values(), strict=True)]
    assert read(parquet.getvalue()).table.to_pydict() == table
    assert read(workbook(rows, corner=(2, 1))).table.to_pydict() == table


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_accents_survive(read, encoding):
    sheet = read(text_of("penguins").replace("Adelie", "Adélie – São").encode(encoding))
    assert sheet.table["species"][0].as_py() == "Adélie – São"
    assert any("Windows-1252" in notice for notice in sheet.notices) == (encoding == "cp1252")


def test_encoding_can_be_given(read):
    assert read("x,имя\n1,я\n".encode("cp1251"), encoding="cp1251").table.column_names[1] == "имя"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_the_first_accent_may_come_late(read, encoding):
    late = "x,name\n" + "1,abcdefgh\n" * 100_000 + "2,é\n"
    assert read(late.encode(encoding)).table["name"][-1].as_py() == "é"


@pytest.mark.parametrize(
    ("content", "table"),
    [
        ("x\n1,5\n2\n3,25\n", {"x": [1.5, 2, 3.25]}),
        ("x,y\n1,5\n3,25\n", {"x": [1, 3], "y": [5, 25]}),
        ("x;y\n1.234;0,5\n2.500;1\n", {"x": [1234, 2500], "y": [0.5, 1]}),
        ('x,y\n"1,234",0.5\n−7,1\n', {"x": [1234, -7], "y": [0.5, 1]}),
        ("x  y\n1.5  2\n3.5 14\n", {"x": [1.5, 3.5], "y": [2, 14]}),
        ("x,y\n$5.50,39.1 mm\n$7,40 mm\n", {"x": [5.5, 7], "y": [39.1, 40]}),
        ("x,y\n-$5.50,-3 mm\n$7,4 mm\n", {"x": [-5.5, 7], "y": [-3, 4]}),
        ("x\n" + "-1\n-2\n" * 4 + "-12\n", {"x": [-1, -2] * 4}),
        ("x,tags\n1,a;b\n2,c;d\n", {"x": [1, 2], "tags": ["a;b", "c;d"]}),
        ('x,y\n5,"a\nb"\n2,c\n', {"x": [5, 2], "y": ["a\nb", "c"]}),
        ("x,y\n1,2\nNA,NA\n,\n3,4\n", {"x": [1, None, 3], "y": [2, None, 4]}),
        ('x\n1\n""\nNA\n\n3\n', {"x": [1, None, None, 3]}),
        ("x,y\n1,TRUE\n0, false\n", {"x": [1, 0], "y": [True, False]}),
        ("zip,class\n02134,1st\n10001,2nd\n", {"zip": ["02134", "10001"], "class": ["1st", "2nd"]}),
        ("gene\nAA\nAa\naa\nAa\n", {"gene": ["AA", "Aa", "aa", "Aa"]}),
        ("a,b\nyes,None\nno,Some\n", {"a": ["yes", "no"], "b": ["None", "Some"]}),
        ("y,n\nn,n\ny,n\ny,y\n", {"column1": list("ynyy"), "column2": list("nnny")}),
        ("id,2019,2020\n1,5,3\n2,6,1\n", {"id": [1, 2], "2019": [5, 6], "2020": [3, 1]}),
        ("x,inf\n1.5,inf\n2,3\n", {"x": [1.5, 2], "inf": [float("inf"), 3]}),
        ('x,y,z\n1.234,0.5,"1,5"\n', {"x": [1.234], "y": [0.5], "z": [1.5]}),
        ("x\n" + "".join(f"{2**k}\n" for k in range(14)), {"x": [2**k for k in range(14)]}),
    ],
)
def test_small_file(read, content, table):
    assert read(content).table.to_pydict() == table


@pytest.mark.parametrize(
    ("content", "message", "option", "first_row"),
    [
        ("x;y\n1.234;5\n2.500;6\n", "line 2.*'1.234'.*--decimal", {"decimal": ","}, [1234, 5]),
        ('x,y\n"1,234",5\n7,6\n', "line 2.*'1,234'.*--decimal", {"decimal": "."}, [1234, 5]),
        ("3,6\n1,8\n", "--separator , or --decimal ,", {"decimal": ","}, [3.6]),
        ("3,6\n1,8\n", "--separator , or --decimal ,", {"separator": ","}, [3, 6]),
        ("0,1\n2.5,3.5\n4.5,1.5\n", "line 1.*--header", {"header": True}, [2.5, 3.5]),
        ("0,1\n2.5,3.5\n4.5,1.5\n", "line 1.*--no-header", {"header": False}, [0, 1]),
    ],
)
def test_ambiguous_file_asks_for_an_option(read, content, message, option, first_row):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert [column[0].as_py() for column in read(content, **option).table.columns] == first_row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,about 4\n5,6\n", "line 4, column 'y': 'about 4' is not a number"),
        ('x,y\n1,"a\nb"\n#DIV/0!,c\n5,d\n', "line 4, column 'x': '#DIV/0!'"),
        ("x,y\nmm,g\n1.5,2\n3,4\n", "line 2, column 'x': 'mm'.*units"),
        ("x\n5.1 mm\n4.2 cm\n7.3 mm\n", "line 3, column 'x': '4.2 cm'"),
        ("x,y\n" + "0.5,3\n" * 30 + '0.5,"1,2"\n', "line 32, column 'y': '1,2'"),
        ("x\n-\n1.5\n3\n", "line 2, column 'x': '-'"),
        ("x\n<1\n<1\n<1\n<1\n2\n3\n4\n", "line 2, column 'x': '<1'"),
        ("x,y\nabc,79\n1.8,54\n3,7\n", "line 2, column 'x': 'abc'"),
        ("abc,79\n1.8,54\n3,7\n", "line 1.*names or data"),
        ("d\n13/01/2024\n14/01/2024\nsoon\n", "line 4, column 'd': 'soon' is not a date"),
        ("x,y\n1,2\n3\n5,6\n7,8\n", r"line 3 \('3'\) has 1 cell"),
        ("x,y\n1,2\n3,4,5\n5,6\n7,8\n", "line 3.*has 3 cell"),
        ("x,y\n3,6,79\n3,8,54\n3,3,74\n", "line 1 has 2 name"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', "line 3 has an unclosed quote"),
        ("x,y,x\n1,2,3\n", "columns 1 and 3 are both named 'x'"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("x,y\n", "no rows"),
        (bytes(range(256)) * 9, "not a CSV"),
        (b"PK\3\4 cut short", "not a readable workbook"),
        (b"PAR1\0 cut short", "Parquet"),
        ("x," * 20_000 + "\n" + "1," * 20_000, "limit is 16,384"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"data\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("n_above", [2, 30, 900])
@pytest.mark.parametrize("row", ["yes,north\n", "1.5,north\n"])
def test_a_repeated_header_is_refused(read, row, n_above):
    content = "a,b\n" + row * n_above + "a,b\n" + row * 10
    with pytest.raises(ValueError, match=f"line {n_above + 2} repeats the header"):
        read(content)


def test_a_row_like_the_header_may_be_data(read):
    assert read("a,b\nb,a\na,b\n", header=True).table.to_pydict() == {
        "a": ["b", "a"],
        "b": ["a", "b"],
    }


def test_faults_far_down_a_long_file_are_found(read):
    lines = ["x,y", *(f"{i}.5,a" for i in range(200_000))]
    for bad, message in [("oops,a", "'oops'"), ('1,"a', "unclosed quote"), ("1", "1 cell")]:
        with pytest.raises(ValueError, match=f"line 190001.*{message}"):
            read("\n".join([*lines[:190_000], bad, *lines[190_000:]]))


def test_path_that_is_no_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: No such file"):
        read_table(str(tmp_path / "absent.csv"))
    with pytest.raises(ValueError, match="Is a directory"):
        read_table(str(tmp_path))


def test_only_chosen_columns_are_checked(read):
    content = "Mass ,age,note,note\n1.5,3,a,b\n2.5,oops,a,b\n3.5,5,a,b\n"
    assert read(content, " mass").table.to_pydict() == {"Mass": [1.5, 2.5, 3.5]}
    with pytest.raises(ValueError, match=r"no column 'weight'.*'Mass', 'age'"):
        read(content, "weight")
    assert read("ab,AB\n1,5\n", "AB").table.to_pydict() == {"AB": [5]}
    with pytest.raises(ValueError, match="both named"):
        read("ab,AB\n1,5\n", "Ab")


def test_variant_spellings_become_one_label(read):
    sheet = read("x,place\n1,île\n2,Île\n3, Île \n4,I\u0302le\n5,ÎLE.\n6,Île\n7,Dream\n")
    assert sheet.table["place"].to_pylist() == ["Île"] * 6 + ["Dream"]
    assert "'île' as 'Île'" in sheet.notices[0]


@pytest.mark.parametrize("top", ['"","x","y"', ",x,y", "Unnamed: 0,x,y", '"x","y"'])
def test_row_names_are_set_aside(read, top):
    sheet = read(f"{top}\n1,3.6,79\n2,1.8,54\n3,3.3,74\n")
    assert sheet.table.to_pydict() == {"x": [3.6, 1.8, 3.3], "y": [79, 54, 74]}
    assert "row names" in sheet.notices[0]


def test_parquet_types_and_pandas_index(read):
    frame = pd.DataFrame({"x": [1.5, 2, 3], "c": pd.Categorical(list("aba"))}, index=[7, 2, 4])
    sheet = read(frame.astype({"x": "float32"}).to_parquet())
    assert sheet.table.schema.types == [pa.float64(), pa.string()]
    assert "row names" in sheet.notices[0]
    with pytest.raises(ValueError, match="'v' holds list"):
        read(pd.DataFrame({"v": [[1], [2]]}).to_parquet())


def test_totals_are_never_read_in_silence(read):
    assert "'Total' in line 4" in read("g,x\na,1\na,2\nTotal,7\nb,4\n").notices[0]
    assert len(read("a,b,c,view\n1,2,4,ok\n1,3,5,total waste\n2,1,1,ok\n").table) == 3
    assert "'a total' in line 3" in read("g,x\na,1\na total,7\nb,4\n").notices[0]
    assert len(read("g,x\ngood,1\naverage,2\nbad,3\naverage,4\n").table) == 4


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1 a,2 Total,3 b,4", 4),
        ("a,1 a,2 a-total,3 b,4 b,5 b-total,9 Total,12", 4),
        ("Total,3 a,1 a,2 Total,9 b,4 b,5", 2),
        ("a,1 " * 5 + "Total,10 " + "z,1 " * 5, 7),
        ("All,9 " + "a,1 " * 9, 2),
        ("a,2 " * 9 + ",18 ,2", 11),
    ],
)
def test_totals_inside_a_table_are_refused(read, rows, line):
    with pytest.raises(ValueError, match=f"line {line} is a total"):
        read("\n".join(["g,x", *rows.split()]))


def test_empty_lines_in_one_column_are_reported(read):
    assert "1 empty line" in read("x\n1\n\n3\n").notices[0]
    assert read("x\n1\n3\n\n\n").notices == []


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", " %Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%d/%m/%Y %H:%M"],
)
def test_dates_in_any_spelling(read, spelling):
    days = [dt.datetime(2024, 1, 2), dt.datetime(2023, 12, 25)]
    sheet = read("x;day\n" + "".join(f"7;{day:{spelling}}\n" for day in days))
    assert sheet.table["day"].cast(pa.timestamp("s")).to_pylist() == days
    assert sheet.notices == []


def test_ambiguous_dates_are_reported(read):
    sheet = read("day\n01/02/2024\n03/04/2024\n")
    assert sheet.table["day"][0].as_py() == dt.date(2024, 2, 1)
    assert "day/month" in sheet.notices[0]


def test_workbook_cells(read):
    day = dt.date(2024, 1, 2)
    rows = [
        ["mass\n(g)", "day", "ok"],
        [1.234, day, True],
        ["2.5", day, False],
        ["#N/A", day, True],
    ]
    sheet = read(workbook(rows, other_sheet=True))
    assert sheet.table.to_pydict() == {
        "mass (g)": [1.234, 2.5, None],
        "day": [day] * 3,
        "ok": [True, False, True],
    }
    assert "sheet 'Data'" in sheet.notices[0]
    with pytest.raises(ValueError, match="row 8, column 'mass \\(g\\)': 'lost'"):
        read(workbook([*rows, ["lost", day, True]], corner=(3, 2)))


def test_workbook_limits(read, monkeypatch):
    with pytest.raises(ValueError, match="Cell limit"):
        read(workbook([["x"], *[[]] * 100_000, [None] * 16_000 + [1]]))
    monkeypatch.setattr(formats, "MAX_WORKBOOK_MB", 0.001)
    with pytest.raises(ValueError, match="unpacks to over"):
        read(workbook([["x"], [1]]))


@pytest.mark.parametrize("form", ["clean", "crlf", "quotes", "decimal commas", "empty line"])
def test_regular_rows_are_split_by_arrow_alone(read, monkeypatch, form):
    monkeypatch.delattr(delimited, "_tidied")
    assert len(read(SAME_TABLE[form](text_of("penguins"))).table) == 344


def test_standard_input_is_read_without_pandas():
    script = (
        "import sys; from minorant.cli.reading import read_table; "
        "print(read_table('-').table['x'].to_pylist(), 'pandas' in sys.modules)"
    )
    content = b'x,g,d\n"1,000.5",a,13/1/2024\n\n2,A,14/1/2024\n NA,b,\nTotal,,\n'
    done = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True)
    assert done.stdout.strip() == b"[1000.5, 2.0, None] False"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False) | st.none(),
            st.integers(-(10**15), 10**15),
            st.sampled_from(["red", "a, b", "c;d", 'say "hi"', "two\nlines", None]),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_csv_writes_is_read_back(tmp_path_factory, rows, separator, line_end, quoting):
    path = tmp_path_factory.mktemp("written") / "data.csv"
    rows = [(0.5, 7, "red"), *rows]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting)
        writer.writerows([("x", "n", "label"), *rows])
    assert [tuple(row.values()) for row in read_table(str(path)).table.to_pylist()] == rows
