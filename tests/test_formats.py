"""Formats that are not tables, formats that are not read, and limits on size."""

import gzip
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from reading import ABSENT, BELOW, read, words

import rankjax as rj
from rankjax.data import limits
from rankjax.io import workbook

BALLOTS = ["Ash > Birch > (the rest)", "Birch > Cedar = Ash", "Cedar > (the rest)"]


@pytest.mark.parametrize(
    "text",
    [
        '3 1|4 1 2 0|3 2 3=1 0|2 3 0|0|"Ash"|"Birch"|"Cedar"|"Club vote"',
        '# a comment|4 1|-4|(id 1) 4 1 4 - 2 0 # one more|3 2 0 3=1 0|2 4 3 0|0|"Ash" "Birch"|Cedar|"Gone"|"Title"',
        '3 1|4 1 2 0|3 2 3=1 0|2 3 0|0|"Ash" "Green"|"Birch" "Labour"|"Cedar" ""|"Ward 1"',
        "4:Ash>Birch|3: Birch > Cedar = Ash # a comment|2:Cedar",
        '{"title": "x"}|=A:[Ash]|=B:"Birch"|=C:[Cedar]|4: A/5, B/2|3 * C/1, A/1, B/4|2: [Cedar]/3',
    ],
)
def test_ballots_as_blt_and_abif(text):
    data = read(text)
    assert (words(data), data.weight.tolist(), data.items) == (BALLOTS, [4, 3, 2], ("Ash", "Birch", "Cedar"))
    assert not read(text, **ABSENT).below


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("3 1|4 1 2 0|3 2 3 1 0", "blt", "cut short"),
        ('2 1|4 1 3 0|0|"a"|"b"', "blt", "row 2.*unknown item '3'"),
        ("2 1|4 1 x 0", "blt", "row 2.*expected a ballot"),
        ("4: a > b|2: a, b", "abif", "row 2.*need ratings"),
        ("4: a > b|oops", "abif", "row 2.*expected a ballot"),
        ("q Q0 d 1 2.0 r|q Q0 e 2 1.0", "trec", "row 2.*expected query"),
        ("q Q0 d 1 2 r|q Q0 e 2 1 r|q Q0 e 1 9 r", "trec", "row 3.*share the tag 'r'"),
        ("q Q0 d 1 2.0 r||q Q0 e 2 high r", "trec", "row 3.*'high'"),
    ],
)
def test_a_broken_line_is_named(text, kind, message):
    with pytest.raises(rj.InputError, match=message):
        read(text, format=kind)


def test_trec_runs_are_rankers_and_queries_stay_apart():
    one = "q1 Q0 d2 1 1.0 A|q1 Q0 d1 1 2.0 A|q1\tQ0\td2\t1\t9\tB|q1 Q0 d3 2 9 B"
    assert words(read(one, **BELOW)) == ["d1 > d2 > (the rest)", "d2 > d3 > (the rest)"]
    both = f"{one}|q2 Q0 d1 1 -1 A|q2 Q0 d9 1 -3 B"
    data = read(both, **BELOW)
    assert words(data)[1:] == ["q1: d2 > q1: d3 > (q1: d1)", "q2: d1 > (q2: d9)", "q2: d9 > (q2: d1)"]
    assert (data.ranker_names, data.ranker.tolist()) == (("A", "B"), [0, 1, 0, 1])
    assert read(both, query="q2", **BELOW).items == ("d1", "d9")


def preflib(tmp_path, name, *arguments, **options):
    rj.write(rj.Rankings.from_orders(*arguments, **options), tmp_path / name)
    text = (tmp_path / name).read_text()
    return dict(re.findall(r"# (.*?): (.*)", text)), re.findall(r"^\d.*", text, re.M)


def test_written_preflib_files_follow_the_specification(tmp_path):
    header, orders = preflib(tmp_path, "f.toi", [["a", "b", "c"], ["a", ("c", "b")], ["a", ("b", "c")]], list("abc"))
    assert list(header)[:12] == [
        *("FILE NAME", "TITLE", "DESCRIPTION", "DATA TYPE", "MODIFICATION TYPE", "RELATES TO", "RELATED FILES"),
        *("PUBLICATION DATE", "MODIFICATION DATE", "NUMBER ALTERNATIVES", "NUMBER VOTERS", "NUMBER UNIQUE ORDERS"),
    ]
    assert (header["DATA TYPE"], header["NUMBER UNIQUE ORDERS"], orders) == ("toc", "2", ["2: 1,{2,3}", "1: 1,2,3"])
    assert preflib(tmp_path, "f.toi", [["a", "b"], ["c"]], **ABSENT)[0]["DATA TYPE"] == "soi"
    header, orders = preflib(tmp_path, "f.toc", [["a", "b"], ["a", "b", "c"], ["b"]], **BELOW)
    assert (header["MODIFICATION TYPE"], orders) == ("imbued", ["2: 1,2,3", "1: 2,{1,3}"])


def test_an_encoding_is_taken_or_a_guess_is_stated(tmp_path):
    (path := tmp_path / "f.csv").write_bytes("Яблоко;Груша\n1;2\n".encode("cp1251"))
    assert rj.read(path, encoding="cp1251").items == ("Яблоко", "Груша")
    assert "Windows-1252" in rj.read(path).notes[0]
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(rj.InputError, match=f"not text in the encoding '{encoding}'"):
            rj.read(path, encoding=encoding)


def test_an_open_quotation_mark_does_not_swallow_the_rest():
    for text in ('a,b,note|1,2,"so|2,1,x|1,2,y', 'a,b,note|1,2,x|"2,1,x|1,2,y'):
        with pytest.raises(rj.InputError, match="never closed"):
            read(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "save it as .xlsx"),
        ("f.sav", b"$FL2@(#) IBM SPSS\0", "SPSS.*Export"),
        ("f.dta", b"r\x02\x01\0", "Stata.*read_stata"),
        ("f.rda", gzip.compress(b"RDX3\nX\n"), "R data.*write.csv"),
        ("f.csv.gz", gzip.compress(b"a,b\n1,2\n"), "gunzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named_with_a_way_to_convert_them(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(rj.InputError, match=message):
        rj.read(tmp_path / name)


def test_text_with_the_suffix_of_a_workbook_is_read(tmp_path):
    (tmp_path / "f.xls").write_text("a\tb\n2\t1\n")
    assert words(rj.read(tmp_path / "f.xls")) == ["b > a"]


def sheet_with(cell, value):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["a", "b"], [1, 2], [2, 1]):
        book.active.append(row)
    book.active[cell], book.active[cell].number_format = value, "0.00"
    book.save(file)
    return io.BytesIO(file.getvalue())


def test_cells_far_outside_a_table():
    data = rj.read(sheet_with("XFD100000", None))
    assert (words(data), data.skipped) == (["a > b", "b > a"], 0)
    for cell in ("XFD2", "B100000"):
        with pytest.raises(rj.InputError, match=f"the cell {cell} is far outside"):
            rj.read(sheet_with(cell, 1))


def test_what_unpacks_past_a_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_EXPANDED", 10_000)
    with pytest.raises(rj.InputError, match="unpacks to"):
        rj.read(sheet_with("C3", None))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "20")
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("f.csv", "1,2\n" * 10**6)
    frame = pd.DataFrame({"a": [1] * 10**6, "b": 2})
    for source in (io.BytesIO(file.getvalue()), io.StringIO("1,2\n" * 10**6), io.BytesIO(frame.to_parquet())):
        with pytest.raises(rj.InputError, match="Slurm job is limited to"):
            rj.read(source)


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "2000000000"}),
        ("0::/hidden", {"memory.max": "2000000000"}),
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "2000000000"}),
    ],
)
def test_the_guard_heeds_a_control_group(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    limits.check_memory("this", 1.9e9)
    with pytest.raises(rj.InputError, match=r"2\.1 GB.*limited to 2\.0 GB"):
        limits.check_memory("this", 2.1e9)
