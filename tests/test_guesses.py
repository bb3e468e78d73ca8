"""A guess needs certain evidence, can be overridden, and otherwise is a question whose every answer works."""

import numpy as np
import pandas as pd
import pytest
from reading import ABSENT, BELOW, contents, follow, read, typed, words

import rankjax as rj

RUNS = "task,model,run,score|q1,ash,1,0.6|q1,birch,1,0.5|q1,ash,2,0.6|q1,birch,2,0.9"
SCORED = {"ranking": "task", "item": "model", "score": "score"}


@pytest.mark.parametrize(
    ("text", "options", "total"),
    [
        ("model_a,model_b,winner,turn_count|a,b,model_a,1|a,b,model_a,1|a,b,model_b,9", {}, 3),
        ("id,A,B,C,child_count|r,1,2,3,0|s,1,2,3,0|t,3,2,1,4", {}, 3),
        ("A,B,C,word count|1,2,3,120|2,1,3,340", {}, 2),
        ("A,B,C,Number of voters|1,2,3,12|2,1,3,30", {}, 42),
        ("A,B,C,count|1,2,3,12|2,1,3,30", {"weight": False}, 2),
        ("A,B,C,count|1,2,3,12|2,1,3,30", {"weight": "none"}, 2),
        ("A,B,C,child_count|1,2,3,12|2,1,3,30", {"weight": "child_count"}, 42),
        ("number,left,right,winner|1,a,b,a|2,a,b,b|3,b,c,c", {}, 3),
    ],
)
def test_only_certain_headings_are_counts(text, options, total):
    assert read(text, **options).total == total


@pytest.mark.parametrize("last", ["Weight", "Total", "Number"])
def test_a_column_that_completes_every_ranking_is_an_item(last):
    data = read(f"Price,Comfort,{last}|1,2,3|2,1,3|1,2,3")
    assert (data.items, data.total) == (("Price", "Comfort", last), 3)


def test_fractional_weights_are_taken_if_they_average_one_or_stand_alone():
    assert read("A,B,age,weight|1,2,34,0.8|2,1,51,1.3").survey
    assert read("id,A,B,weight|x,1,2,1523.4|y,2,1,980.5").survey


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "first,second,third|1,2.0,3.0|2,3.0,|3,1.0,",
            {"layout": "orders", **BELOW},
            ["1 > 2 > 3", "2 > 3 > (the rest)", "3 > 1 > (the rest)"],
        ),
        ("winner,loser|1,2.0|2,3.0", {}, ["1 > 2", "2 > 3"]),
        ("1st,2nd|1.0,2.0|2.0,1.0", {"layout": "orders"}, ["1.0 > 2.0", "2.0 > 1.0"]),
        ("1st,2nd|2,2.0|2.0,2", {"layout": "orders", "names": "2.0"}, ["2 > 2.0", "2.0 > 2"]),
        (RUNS, {**SCORED, "repeats": "first"}, ["ash > birch"]),
        ("ranker,item,rank|x,a,3|x,b,2|x,a,1", {"repeats": "first"}, ["a > b"]),
        ("1st,2nd,3rd|a,NA,NA|b,a,NA|c,NA,a", BELOW, ["a > (the rest)", "b > a > (the rest)", "c > a > (the rest)"]),
        ("1st,2nd,3rd|NA,EU,AS|EU,NA,", BELOW, ["NA > EU > AS", "EU > NA > (the rest)"]),
        ("1st,2nd,3rd|a,b,None|b,a,None", {}, ["a > b > None", "b > a > None"]),
        ("Rank 1,Rank 2,Rank 3|a,skipped ranking,b|b,Under Vote,a", {}, ["a > b", "b > a"]),
        ("1st,2nd|Skipped,a|a,Skipped", {"names": "Skipped"}, ["Skipped > a", "a > Skipped"]),
        ("id,order|x,a > pass > b|y,b > a", {"missing": "pass"}, ["a > b", "b > a"]),
        ("1st,2nd,3rd|a,b,c|c,a¦b,", {}, ["a > b > c", "c > a = b"]),
        ("Choice 1;Choice 2;Choice 3|a;b=c;|b;a;c", {}, ["a > b = c", "b > a > c"]),
        (
            "1st,2nd|Harris/Walz,Stein/Ware|Stein/Ware,Harris/Walz",
            {},
            ["Harris/Walz > Stein/Ware", "Stein/Ware > Harris/Walz"],
        ),
        ("id,X!!a,X!!b,X!!c,spoilt_at|p,1,2,3,|q,1,,,2", BELOW, ["X!!a > X!!b > X!!c", "X!!a > (the rest)"]),
        ("id,a,b,c,first_overvote|p,1,2,3,|q,1,,,2", BELOW, ["a > b > c", "a > (the rest)"]),
        (
            "day,top|m,kale leek fig|t,leek kale fig",
            {"columns": "top", "layout": "orders"},
            ["kale > leek > fig", "leek > kale > fig"],
        ),
        (
            "vote|Ann Lee|Bo Lee|Ann Lee",
            {"layout": "orders", "header": True, **BELOW},
            [f"{name} Lee > (the rest)" for name in ("Ann", "Bo", "Ann")],
        ),
        ('id,Q|1,"[""a,x"",""b""]"|2,"[""b"",""a,x""]"', {}, ["a,x > b", "b > a,x"]),
        ("id,Q|1,\"['a', 'b']\"|2,\"['b', 'a']\"", {}, ["a > b", "b > a"]),
        (
            'id,Q|1,"New York|Oslo"|2,"Oslo|New York"',
            {"columns": "Q", "layout": "orders"},
            ["New York > Oslo", "Oslo > New York"],
        ),
        (
            "s,t,u|a,a,b|b,c,a|c,b,c|d,d,d",
            {"transpose": True, "layout": "orders"},
            ["a > b > c > d", "a > c > b > d", "b > a > c > d"],
        ),
        ("s,t|a,b|b,c", {"transpose": True, "layout": "orders", "header": True, **ABSENT}, ["a > b", "b > c"]),
        ("rank,s,t|1,a,b|2,b,a|3,c,c", {"transpose": True, "layout": "orders"}, ["a > b > c", "b > a > c"]),
        ("model,t1,t2|a,0.9,0.6|b,0.8,0.7", {"layout": "scores", "transpose": True}, ["a > b", "b > a"]),
        ("model,2010,2015,2020|a,9,6,1|b,8,7,2", {"layout": "scores", "transpose": True}, ["a > b", "b > a", "b > a"]),
        ("a,b,c,d|0,0,1,2|1,0,2,2", {"layout": "ranks"}, ["a = b > c > d", "b > a > c = d"]),
        ("ranker,item,rank|x,a,0|x,b,1|y,a,1|y,b,0", {}, ["a > b", "b > a"]),
        ("a,b,c|\uff11,\uff12,\uff13|\uff12,\uff11,\uff13", {}, ["a > b > c", "b > a > c"]),
        ("a b c|1  2\t3| 2 1 3", {"delimiter": "space"}, ["a > b > c", "b > a > c"]),
        ('a, "b, c", d|1, 2, 3', {}, ["a > b, c > d"]),
        ("a,b,c|1,2,3|2,3,1|3,1,2", {}, ["a > b > c", "c > a > b", "b > c > a"]),
        (
            "Phone,Post,Email|1,2,3|2,1,3|1,,2",
            BELOW,
            ["Phone > Post > Email", "Post > Phone > Email", "Phone > Email > (the rest)"],
        ),
        ("Price,Size,Weight|1,,2|2,1,", BELOW, ["Price > Weight > (the rest)", "Size > Price > (the rest)"]),
        ("TITLE,TO_DO,FULL_TEXT|1,2,3|2,1,3", {}, ["TITLE > TO_DO > FULL_TEXT", "TO_DO > TITLE > FULL_TEXT"]),
        ("ResponseId,Pay,Status|r,1,2|s,2,1", {}, ["Pay > Status", "Status > Pay"]),
        ("id,Q|1,['a' 'b c']|2,['b c' 'a']", {}, ["a > b c", "b c > a"]),
        ('id,Q|1,"c(""a"", ""b"")"|2,"(\'b\', \'a\')"|3,"[b, a]"', {}, ["a > b", "b > a", "b > a"]),
        ("1st,2nd,3rd|a,$UNDERVOTE,b|b,a,$OVERVOTE", {}, ["a > b", "b > a"]),
        ("Survey,2026|a,b|2,1", {"skip_rows": 1}, ["b > a"]),
        ("id;a;b|x;1.200;999,5|y;3;2,5", {"layout": "scores", "decimal": "comma"}, ["a > b", "a > b"]),
    ],
)
def test_cells_are_read_for_what_they_are(text, options, expected):
    assert words(read(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "options", "answers"),
    [
        (
            "a,b,c|1,2,0|0,1,2|2,0,1",
            {},
            {"--missing 0 --unranked below": "a > b > (the rest)", "--first-rank 0": "c > a > b"},
        ),
        ("a,b,c,d|1,2,0,0|0,0,2,1", BELOW, {"--missing 0": "a > b > (the rest)"}),
        ("a,b,c|1,2,3|2,1,-99|-99,-99,-99|1,3,2", BELOW, {"--missing=-99": "a > b > c"}),
        ("a,b,c|1,x,2|x,1,-9|1,2,x|3,2,1", {**BELOW, "missing": "x"}, {"--missing x,-9": "a > c > (the rest)"}),
        ("a,b,c|1,99,2|99,1,99|1,2,99|99,2,1", BELOW, {"--missing 99": "a > c > (the rest)"}),
        (
            '"","first","second"|"1","a",NA|"2","b","a"',
            BELOW,
            {"--missing NA": "a > (the rest)", "--names NA": "a > NA > (the rest)"},
        ),
        ("1st,2nd|a/b,c|a,b|c,a", BELOW, {"--separator /": "a = b > c", "--separator none": "a/b > c > (the rest)"}),
        ("s,t|a,b|b,c|c,d", {"transpose": True, "layout": "orders", **ABSENT}, {"--ranker 1": "a > b > c"}),
        ('id,a,b|x,"1,200",900', {"layout": "scores"}, {"--decimal point": "a > b", "--decimal comma": "b > a"}),
        ("a,b|1st (lowest cost),2nd|2nd,1st (lowest cost)", {}, {"--first-rank 1": "a > b"}),
        ("Rank (2 = best) [a],Rank (2 = best) [b]|1,2", {}, {"--first-rank highest": "b > a"}),
        ("From worst (1) up [a],From worst (1) up [b]|1,2", {}, {"--first-rank highest": "b > a"}),
        ("Rank 1 (worst),Rank 2 (best)|a,b|b,a", {}, {"--first-rank highest": "b > a"}),
        ("ranking,item,rank|1,a,1|1,b,0|2,a,0|2,b,1", BELOW, {"--missing 0": "a > (the rest)"}),
        ("1st,2nd,3rd|b,blank,c|c,a,b", BELOW, {"--missing blank": "b > c > (the rest)"}),
        ("1st,2nd,3rd|a,b,Pass|b,Pass,Pass|c,a,b", BELOW, {"--missing Pass": "a > b > (the rest)"}),
        ("a,b,c|1,2,9|2,1,3|1,9,9|3,2,1", {"layout": "ranks", **BELOW}, {"--missing 9": "a > b > (the rest)"}),
        ("winner,loser|c,NA|a,b|NA,NA", {}, {"--missing NA": "a > b", "--names NA": "c > NA"}),
        ("i1,i2,i3,i4,best,worst|y,z,w,NA,z,y|x,y,z,w,x,w", {}, {"--missing NA": "z > w > y"}),
        ("resp,set,item,v|1,1,a,1|1,1,b,0|1,1,c,-1|2,1,d,0|2,1,e,1|2,1,f,-1", {}, {"--ranker resp": "a > b > c"}),
        (RUNS, SCORED, {"--ranking task,run": "ash > birch"}),
        (
            "ranker,task,item,rank|x,1,a,1|x,1,b,2|x,2,c,2|x,2,d,1",
            {},
            {"--ranking ranker": "a = d > b = c", "--ranking task --unranked absent": "a > b"},
        ),
        ("race,place,who|r,1,a|r,2,b|s,1,b|s,2,a", {}, {"--ranking race --item who --rank place": "a > b"}),
        ("model,x,y|a,0.9,0.1|b,0.8,0.7", {}, {"--transpose --layout scores": "a > b", "--layout scores": "x > y"}),
        (
            "Q (1 = worst) [a],Q (1 = worst) [b]|1,2|1,2",
            {},
            {"--first-rank highest": "b > a", "--first-rank 1": "a > b"},
        ),
    ],
)
def test_doubt_is_a_question(text, options, answers):
    found = {name: data.in_words(0) for name, data in follow(text, **options).items()}
    assert found.items() >= answers.items()


@pytest.mark.parametrize(
    ("text", "totals"),
    [
        ("a,b,c,weight,height|1,2,3,70.5,180|2,1,3,64,171", {"--weight none": 2, "--weights-are survey": 2}),
        (
            "a,b,c,weight|1,2,3,70|2,1,3,64",
            {"--weight none": 2, "--weights-are survey": 2, "--weights-are counts": 134},
        ),
        ("a,b,c,Total|1,2,3,6|2,1,3,6", {"--weight none": 2, "--weight Total": 12}),
        ("left,right,winner,total|a,b,a,5|b,c,b,2", {"--weight none": 2, "--weight total": 7}),
    ],
)
def test_a_column_that_may_hold_counts_is_a_question(text, totals):
    assert {name: data.total for name, data in follow(text).items()} == totals


def test_rankings_that_a_column_tells_apart_are_never_merged():
    rng, rows = np.random.default_rng(0), []
    for season, track, heat in np.ndindex(2, 3, 2):
        rows += [
            (2020 + season, f"t{track}", heat, name, place + 1, rng.random())
            for place, name in enumerate(rng.permutation(list("abcd")))
        ]
    table = pd.DataFrame(rows, columns=["season", "track", "heat", "item", "rank", "time"])
    assert {name: len(data) for name, data in follow(table, ranking="track").items()} == {
        "--ranking track,season,heat": 12
    }
    with pytest.raises(rj.InputError, match="told apart") as caught:
        rj.Rankings.from_long(table, ranking="track")
    data = rj.Rankings.from_long(table, **caught.value.remedies[0].options)
    assert contents(data) == contents(read(table, ranking="track,season,heat"))
    assert data.ranker_names[0] == "t0 2020 0"


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "-99,-9"},
        {"outcomes": "-1,0,1"},
        {"ranking": '"a, b",c'},
        {"separator": "|", "transpose": True},
        {"names": "it's"},
    ],
)
def test_a_remedy_can_be_typed_as_it_is_printed(options):
    assert typed(options) == options


def test_a_missing_column_is_answered_with_the_likely_ones():
    table = pd.DataFrame(1, [0], [*(f"question {at}" for at in range(300)), "Worker ID"])
    with pytest.raises(rj.InputError, match=r"most alike are 'Worker ID'$"):
        rj.read(table, ranker="worker")


@pytest.mark.parametrize(
    "columns",
    [
        {"Ranker": list("xxyy"), "group": list("gghh")},
        {"ranking": [1, 1, 2, 2], "ranker": list("xxxx"), "Group": ["g", "g", None, None], "count": [2, 2, 5, 5]},
        {"ranker": list("xxyy"), "weight": [0.5, 0.5, 1.5, 1.5]},
        {"ranker": list("xxyy"), "weight": [70.5, 81, 70.5, 81]},
    ],
)
def test_read_and_from_long_give_columns_the_same_roles(columns):
    table = pd.DataFrame(columns | {"item": list("abab"), "rank": [1, 2, 2, 1]})
    data = read(table)
    assert contents(rj.Rankings.from_long(table)) == contents(data)
    assert len(data.group_names) == 2 * ("group" in table.columns.str.lower())
    assert data.survey == (columns.get("weight", [0])[0] == 0.5)
    assert rj.Rankings.from_long(table, group=False).group is None


def test_read_and_from_pairs_give_columns_the_same_roles():
    table = pd.DataFrame(
        {
            "winner": list("abb"),
            "loser": list("bcb"),
            "tie": [False, True, False],
            "ranker": list("xyy"),
            "count": [2, 3, 4],
        }
    )
    data = rj.Rankings.from_pairs(table)
    assert contents(data) == contents(read(table))
    assert (words(data), data.total, data.skipped) == (["a > b", "b = c"], 5, 4)


def test_a_tail_follows_its_columns():
    ranks = pd.DataFrame({"c": [np.nan], "b": [1], "a": [2]})
    for tail in (ranks.isna(), ranks.isna().to_numpy(), ranks.isna()[["b", "a", "c"]]):
        assert words(rj.Rankings.from_ranks(ranks, list("abc"), tail=tail)) == ["b > a > (c)"]
