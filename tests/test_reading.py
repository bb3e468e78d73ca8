"""Tables as people save them. See `reading.py` for how the texts are written."""

import io
import json

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import ABSENT, BELOW, follow, read, words

import rankjax as rj

TWO = ["A > B > C", "B > A > C"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("A,B,C|1,2,3|2,1,3", {}),
        ("My survey||A , B,C|1, 2 ,3||2,1,3||", {}),
        ("name;age;A;B;C;comments|Ann;34;1,0;2,0;3,0;|Bob;51;2,0;1,0;3,0;", {}),
        (",A,B,C|0,1,2,3|1,2,1,3", {}),
        ("A\tB\tC|Ann\t1\t2\t3|Bob\t2\t1\t3", {}),
        ("item,Ann,Bob|A,1,2|B,2,1|C,3,3", {"transpose": True}),
        (
            "Time,Rank these [A],Rank these [B],Rank these [C],Other [X],Other [Y]|t,1st,2nd,3rd,1st,2nd|u,2nd,1st,3rd,2nd,1st",
            {"columns": "these"},
        ),
        (
            'Id,Q1_1,Q1_2,Q1_3|Id,Why - really? - A,Why - really? - B,Why - really? - C|{"ImportId":"a"},{"ImportId":"b"},{"ImportId":"c"},{"ImportId":"d"}|x,1,2,3|y,2,1,3',
            {},
        ),
        ("Respondent ID,Email,Rank these,,,Tick any,,|,,A,B,C,A,B,C|1001,,1,2,3,A,,C|1002,,2,1,3,,B,", {}),
        (
            "Respondent ID,Rank by taste,,,Rank by price,,|,A,B,C,A,B,C|1001,1,2,3,3,2,1|1002,2,1,3,3,1,2",
            {"columns": "taste"},
        ),
        ("1st,2nd,3rd|A,B,C|B,A,C", {}),
        ("Choice 2,Choice 1,Choice 3|B,A,C|A,B,C", {}),
        ("A,B,C|B,A,C", {}),
        ("ID,Name,Rank these|1,x,A;B;C;|2,y,B;A;C;", {}),
        ("Ann,A > B > C|Bob,B > A > C", {}),
        ("ranker,item,rank|x,A,1|y,A,2|x,C,3|x,B,2|y,B,1|y,C,3", {}),
        (
            "who,what,points|x,A,9|y,A,2|x,C,3|x,B,7|y,B,5|y,C,-3",
            {"ranker": "who", "item": "what", "score": "points"},
        ),
        ("judge;A;B;C|x;9,5;7,25;1|y;3;4,5;2", {"layout": "scores"}),
        ("judge,A,B,C|x,10.1,11.3,12|y,9.9,9.8,15", {"layout": "scores", "lower_is_better": True}),
        ('{"A": 1, "B": 2, "C": 3}|{"A": 2, "B": 1, "C": 3}', {}),
        ('["A", "B", "C"]|["B", "A", "C"]', {}),
        ('[{"id": 1, "order": ["A", "B", "C"]}, {"id": 2, "order": ["B", "A", "C"]}]', {}),
        (
            "# NUMBER ALTERNATIVES: 3|# ALTERNATIVE NAME 1: A|# ALTERNATIVE NAME 2: B|# ALTERNATIVE NAME 3: C|1: 1,2,3|1: 2, 1, 3",
            {},
        ),
        ("3|1,A |2,B |3,C |2,2,2|1,1,2,3|1,2,1,3", {}),
    ],
)
def test_many_forms_of_the_same_two_rankings(text, options):
    data = read(text, **options)
    assert (words(data), sorted(data.items), data.total) == (TWO, ["A", "B", "C"], 2)
    assert data.notes


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("NA,None,007|1,2,3|2,1,3", {}, ["NA > None > 007", "None > NA > 007"]),
        ("1st,2nd|007,7|7,007", {"layout": "orders"}, ["007 > 7", "7 > 007"]),
        ("205,101,150|1,2,3", {"layout": "ranks"}, ["205 > 101 > 150"]),
        ("Price,Weight,Screen|1,3,2|1,2,2", {}, ["Price > Screen > Weight", "Price > Weight = Screen"]),
        (
            "Star Wars - IV,Star Wars - V,Alien|2,1,3|1,2,3",
            {},
            ["Star Wars - V > Star Wars - IV > Alien", "Star Wars - IV > Star Wars - V > Alien"],
        ),
        ("1,2,3|2,1,3|3,1,2", {"layout": "orders"}, ["1 > 2 > 3", "2 > 1 > 3", "3 > 1 > 2"]),
        ("rank1,rank2,rank3|3,1,2|2,0,0", {"layout": "orders", **BELOW}, ["3 > 1 > 2", "2 > (the rest)"]),
        ("a|b>c=a", BELOW, ["a > (the rest)", "b > c = a"]),
        ("id,Age|1,<18;18-65;>65;|2,>65;<18;18-65;", {}, ["<18 > 18-65 > >65", ">65 > <18 > 18-65"]),
        (
            "Choice 1,Choice 2,Choice 3|a,overvote,b|c,c,undervote",
            {"repeats": "first", **BELOW},
            ["a > b > (the rest)", "c > (the rest)"],
        ),
        (
            "race,who,pos|r,a,2|r,b,DNF|r,c,1|r,d,DNS|r,e,NC",
            {"ranking": "race", "item": "who", "rank": "pos", **ABSENT},
            ["c > a > (b, e)"],
        ),
        ("model_a,model_b,winner|x,y,model_b|y,z,tie (bothbad)", {}, ["y > x", "y = z"]),
        (
            "home,away,r|x,y,home|y,z,away|x,z,draw",
            {"left": "home", "right": "away", "winner": "r"},
            ["x > y", "z > y", "x = z"],
        ),
        ("left,right,winner|x,y,y|y,z,y", {}, ["y > x", "y > z"]),
        ("loser,winner|x,y", {}, ["y > x"]),
    ],
)
def test_tables_that_invite_misreading(text, options, expected):
    assert words(read(text, **options)) == expected


@pytest.mark.parametrize("heading", ["count", "Ballot Count", "Total", "n"])
def test_counts_are_found(heading):
    assert read(f"A,B,C,{heading}|1,2,3,20|2,1,3,3").weight.tolist() == [20, 3]
    assert read(f"Choice 1,Choice 2,{heading}|a,b,20|b,a,3").weight.tolist() == [20, 3]


def test_blank_responses_are_counted_and_empty_lines_are_not():
    assert read("id,A,B|x,1,2||y,,|,,|z,2,1|").skipped == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("1,2,3|2,1,3", {}, "(?s)ranks or orders.*--layout ranks.*--layout orders"),
        ("rank1,rank2,rank3|1,2,3|2,1,3", {}, "ranks or orders"),
        ("Q [A],Q [B],R [X],R [Y]|1,2,,|,,2,1", BELOW, "--columns 1-2"),
        ("A,B,C,year|1,2,3,1|2,1,3,2|3,2,1,3", {}, "--columns 1-3"),
        ("A,B,C|4,5,3|5,5,2|3,4,4", {}, "--layout scores"),
        ("A,B,C|1,2,|2,1,3", {}, "(?s)row 2.*leaves out 'C'.*absent.*below"),
        ("Title||A,B,C|1,2,3|2,1,3||3,1,2|1,x,3", {}, "row 8, column 'B'.*'x'"),
        ("A,B,C|1,2,3|2,1,3|3,1,2|1,2,inf", {}, "row 5, column 'C'.*'inf'"),
        ("A,B,C|1,2,3|2,1,3|3,1,2|1,33,2", {}, "row 5, column 'B': 33"),
        ("A,B,C|1,2,0|0,1,2", BELOW, "0 is not a rank"),
        ("name,A,B,C|Ann,1,2,99|Bob,2,1,99|Cy,1,2,3", BELOW, "column 'C'.*'99'"),
        ("name,A,B|Ann,1,2|Bob,2,1|Mean,1.5,1.5", {}, "row 4.*summary"),
        ("A,B,count|1,2,5|2,1,-3", {}, "row 3, column 'count'.*-3"),
        ('A,B,count|1,2,"1,234"', {}, "thousands"),
        ("A,B|1,2|2,1|1,2,3", {}, "row 4.*more cells"),
        ("Choice 1,Choice 2|a,b|a,a", {}, "row 3, column 'Choice 2'.*'a'.*--repeats first"),
        ("Favourite,Second choice,Third choice|a,b,c|b,a,c", BELOW, "--columns"),
        ("1st choice,2nd choice,Last choice|a,b,c|b,c,a", BELOW, "'Last choice'"),
        ("a,b,c|d,e,f|d,f,e", {"layout": "orders", **ABSENT}, "--header"),
        ("3,a>b|2,b>a", {}, "--weight 1"),
        ("Choice 1,Choice 2|Tea,Milk|tea,Milk", BELOW, "case or spacing"),
        ("ranker,task,item,rank|x,1,a,1|x,1,b,2|x,2,c,2|x,2,d,1", {}, "--ranking"),
        ("left,right,winner|x,y,x|x,y,q", {}, "row 3, column 'winner'.*'q'"),
        ("winner,loser,result|a,b,draw|b,c,win", {}, "--tie"),
        ("A,B|1,2", {"sheet": 2}, "--sheet does not apply"),
        ("A,B|1,2", {"lower_is_better": True}, "--lower-is-better does not apply"),
        ("A,B|1,2", {"colums": "A"}, "unknown reading option"),
        ("winner,loser|a,b", BELOW, "always absent"),
        ("# NUMBER ALTERNATIVES: 2|# NUMBER VOTERS: 9|5: 1,2", {}, "9, but the file has 5"),
        ("# NUMBER ALTERNATIVES: 2|5: 1,2|1: 1,7", {}, "row 3.*unknown item '7'"),
        ("# NUMBER ALTERNATIVES: 2|1000000000000000: 1,2", {}, "row 2.*limit"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_the_remedy(text, options, message):
    with pytest.raises(rj.InputError, match=message) as caught:
        read(text, **options)
    assert len(follow(text, **options)) >= len(caught.value.remedies)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(tmp_path, encoding, ending):
    (tmp_path / "f.csv").write_bytes(ending.join(["Café,Crème brûlée,Señor", "2,1,3", ""]).encode(encoding))
    assert words(rj.read(tmp_path / "f.csv")) == ["Crème brûlée > Café > Señor"]
    (tmp_path / "f.csv").write_bytes(ending.join(["a,b", "2,1", ""]).encode(encoding))
    assert words(rj.read(tmp_path / "f.csv")) == ["b > a"]


def test_frames_and_binary_formats(tmp_path):
    columns = {"name": ["x", "y"], "A": [1, 2], "B": [2, 1], "C": [3, 3]}
    frame = pd.DataFrame(columns)
    frame.to_parquet(tmp_path / "f.parquet")
    frame.to_excel(tmp_path / "f.xlsx", index=False, startrow=2, startcol=1, engine="openpyxl")
    for source in (
        frame,
        frame.set_index("name"),
        polars.DataFrame(columns),
        pyarrow.table(columns),
        *tmp_path.iterdir(),
    ):
        data = rj.read(source)
        assert (words(data), data.ranker_names) == (TWO, ("x", "y"))


def test_a_spreadsheet_error_is_not_a_blank(tmp_path):
    pd.DataFrame({"A": [1, 2, 1], "B": [2, 1, "#DIV/0!"]}).to_excel(tmp_path / "f.xlsx", index=False, engine="openpyxl")
    with pytest.raises(rj.InputError, match=r"f\.xlsx, row 4, column 'B'.*#DIV/0!"):
        rj.read(tmp_path / "f.xlsx", **BELOW)


NAMES = ["NA", "None", "007", "7", "=1+1", "-x", "a, b", 'say "x"', "é", "<script>", "Weight", "x;y", "1st"]


@st.composite
def rankings(draw, layout):
    plain = layout not in ("long", "toi")
    names = draw(
        st.lists(
            st.sampled_from(["ant", "bee", "cat", "a, b", "=1+1", "é", "007"] if plain else NAMES),
            min_size=3,
            max_size=5,
            unique=True,
        )
    )
    orders = []
    for _ in range(draw(st.integers(2, 6))):
        listed = draw(st.permutations(names))[: 2 if layout == "pairs" else draw(st.integers(1, len(names)))]
        cuts = (
            sorted(draw(st.sets(st.integers(1, len(listed)))) | {len(listed)})
            if "=1+1" not in names or layout != "orders"
            else range(1, len(listed) + 1)
        )
        orders.append([listed[a:b] for a, b in zip([0, *cuts], cuts, strict=False)])
    orders += [[[name], [names[at - 1]]] for at, name in enumerate(names)]
    weights = draw(st.lists(st.integers(1, 50), min_size=len(orders), max_size=len(orders)))
    return rj.Rankings.from_orders(
        orders,
        names,
        weights=weights,
        unranked="absent" if layout == "pairs" else draw(st.sampled_from(["absent", "below"])),
    )


def tally(data):
    total = {}
    for ranks, weight in zip(data.to_ranks(), data.weight, strict=True):
        key = json.dumps(sorted(zip(data.items, ranks.tolist(), strict=True)))
        total[key] = total.get(key, 0) + weight
    return total


@pytest.mark.parametrize("layout", ["long", "ranks", "orders", "pairs", "toi"])
@given(source=st.data())
def test_writing_then_reading_gives_the_same_rankings(tmp_path_factory, layout, source):
    data = source.draw(rankings(layout))
    path, options = (
        tmp_path_factory.getbasetemp() / f"{layout}.{'toi' if layout == 'toi' else 'csv'}",
        {} if layout == "toi" else {"layout": layout},
    )
    rj.write(data, path, **options)
    assert tally(rj.read(path, unranked="below" if data.below else "absent", **options)) == tally(data)


def test_writing_refuses_to_lose_anything(tmp_path):
    data = rj.example("primates")
    for name, layout in (("f.toi", None), ("f.soc", None), ("f.csv", "pairs")):
        with pytest.raises(rj.InputError):
            rj.write(data, tmp_path / name, layout)
    assert not list(tmp_path.iterdir())
    rj.write(data, tmp_path / "f.csv")
    back = rj.read(tmp_path / "f.csv", unranked="absent")
    assert (tally(back), back.group_names, back.ranker_names) == (
        tally(data),
        data.group_names,
        data.ranker_names,
    )


CELLS = st.sampled_from(
    [
        "",
        "1",
        "2",
        "3",
        "0",
        "1,5",
        "-1",
        "1e999",
        "a",
        "b",
        "A",
        "a>b",
        "a;b;",
        "DNF",
        "1st",
        "Choice 1",
        "Choice 2",
        "count",
        "item",
        "rank",
        "ranker",
        "winner",
        "loser",
        "left",
        "right",
        "tie",
        "Q [a]",
        "Q [b]",
        '"',
        "{",
        "#",
        "²",
    ]
)
TABLES = st.builds(
    lambda rows, mark: "\n".join(map(mark.join, rows)),
    st.lists(st.lists(CELLS, max_size=5), max_size=6),
    st.sampled_from(",;\t"),
)
PREFLIB = st.builds("# NUMBER ALTERNATIVES: 3\n{}".format, st.text("0123:,{} \n-.", max_size=20))
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "layout": st.sampled_from(["ranks", "orders", "long", "pairs", "scores"]),
        "unranked": st.sampled_from(["absent", "below"]),
        "transpose": st.booleans(),
        "header": st.booleans(),
        "columns": st.sampled_from(["1-2", "2-3", "a"]),
    },
)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.one_of(TABLES, TABLES, PREFLIB, st.text(max_size=40)).map(str.encode) | st.binary(max_size=30), OPTIONS)
def test_arbitrary_text_gives_rankings_or_our_own_error(content, options):
    try:
        data = rj.read(io.BytesIO(content), **options)
    except rj.InputError:
        return
    assert len(data) > 0
    assert np.isin(data.item, np.arange(len(data.items))).all()


def test_a_rankers_name_before_an_order_is_not_part_of_an_item():
    with pytest.raises(rj.InputError, match="does not look like one item"):
        read("Ann: a > b > c|Bob: b > a > c", layout="orders", header=False, **BELOW)
    films = read("Alien: Covenant > Covenant|Covenant > Alien: Covenant", layout="orders", header=False)
    assert films.items == ("Alien: Covenant", "Covenant")
