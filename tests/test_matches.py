"""Matches and best-worst answers."""

import numpy as np
import pandas as pd
import pytest
from reading import contents, follow, read, words

import rankjax as rj

GAMES = ["b > a", "b = c", "c > a"]


def games(heading, *outcomes, sides="home,away"):
    return "|".join([f"{sides},{heading}", *map(",".join, zip(("a,b", "b,c", "c,a"), outcomes, strict=True))])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (games("hs,as", "0,2", "1,1", "10,9"), {"left": "home", "right": "away", "score": "hs,as"}),
        (games("hs,as", "72,70", "71,71", "68,69"), {"score": "hs,as", "lower_is_better": True}),
        (games("FTR", "A", "D", "H", sides="HomeTeam,AwayTeam"), {}),
        (games("FTR", "A", "D", "H", sides="HOMETEAM,AWAYTEAM"), {}),
        (games("result", "0-1", "1/2-1/2", "1-0", sides="White,Black"), {}),
        (games("result", "0-1", "½-½", "1-0", sides="p,q"), {"left": "p", "right": "q"}),
        (games("result", "2:10", "1 - 1", "3-0"), {}),
        ("winner,loser,tie|b,a,FALSE|b,c,TRUE|c,a,NA", {}),
        ("winner,loser,draw|b,a,N|b,c,Y|c,a,N", {}),
        (games("FTR", "H", "D", "A", sides="Visitor,Home"), {"left": "Visitor", "right": "Home"}),
        (games("result", "1-0", "1/2-1/2", "0-1", sides="black,white"), {"left": "black", "right": "white"}),
        (games("result", "2", "X", "1"), {}),
        (games("result", "L", "D", "W", sides="team,opponent"), {"left": "team", "right": "opponent"}),
        (games("winner", "model_b", "both_bad", "model_a", sides="model_a,model_b"), {}),
        (games("winner", "B", "Tie", "A", sides="system_a,system_b"), {"outcomes": "A,B"}),
        (games("result", "-1", "0", "1"), {"outcomes": "1,0,-1"}),
        (games("result", "0.0", "0.5", "1.0"), {"outcomes": [1, 0.5, 0]}),
    ],
)
def test_the_usual_ways_to_write_a_result(text, options):
    assert words(read(text, **options)) == GAMES


def test_codes_follow_the_sides_when_those_are_named_the_other_way_round():
    data = read(games("result", "A", "D", "H"), left="away", right="home")
    assert words(data) == ["b > a", "c = b", "c > a"]
    assert words(read("model_a,model_b,winner|x,y,A|y,z,B")) == ["x > y", "z > y"]


def test_a_score_follows_the_order_of_the_columns():
    assert words(read("away,home,result|a,b,2-1|b,c,0-3")) == ["a > b", "c > b"]


def test_ties_that_cannot_be_read_are_not_dropped():
    with pytest.raises(rj.InputError, match="yes or no, not 'FALSO'"):
        read("winner,loser,tie|a,b,FALSO|b,c,VERDADERO")


def test_the_top_two_of_a_ranking_are_not_best_and_worst():
    text = qualtrics([], [], "1", "2").replace("Which do you like", "Rank from")
    assert words(read(text, columns="Q1", unranked="below")) == ["c > d > (the rest)"]


def test_a_draw_of_players_is_not_a_flag_for_ties():
    assert words(read("event,draw,winner,loser|X,32,a,b|Y,64,b,c")) == ["a > b", "b > c"]


@pytest.mark.parametrize(
    ("text", "options", "answer"),
    [
        (games("result", "-1", "0", "1"), {}, "--outcomes 1,0,-1"),
        (games("result", "2", "0", "1"), {}, "--outcomes 1,0,2"),
        (games("result", "right", "same", "left"), {}, "--outcomes left,same,right"),
        (
            games("home_goals,away_goals", "0,2", "1,1", "10,9"),
            {},
            "--left home --right away --score home_goals,away_goals",
        ),
        (games("who", "b", "draw", "c"), {"left": "home", "right": "away"}, "--winner who"),
        (
            games("won_a,won_b,tie", "0,1,0", "0,0,1", "1,0,0", sides="model_a,model_b"),
            {},
            "--left model_a --right model_b --score won_a,won_b",
        ),
        ("winner,loser,how|b,a,win|b,c,draw|c,a,win", {}, "--tie how"),
    ],
)
def test_codes_that_could_mean_either_side_are_a_question(text, options, answer):
    assert words(follow(text, **options)[answer]) == GAMES


def test_outcomes_that_could_be_names_or_sides_are_a_question():
    found = follow("a,b,winner|A,B,A|B,A,A|A,B,B")
    assert {name: data.in_words(1) for name, data in found.items()} == {
        "--outcomes names": "A > B",
        "--outcomes a,,b": "B > A",
    }


@pytest.mark.parametrize(
    ("text", "options", "total", "skipped"),
    [
        ("home,away,h,a|a,b,2,1|TBD,b,NA,NA|b,c,,|c,c,1,0|c,a,1,3", {"score": "h,a"}, 2, 3),
        ("home,away,result|a,b,H|x,y,postponed|c,a,A|c,b,|a,c,*", {}, 2, 3),
        ("home,away,h,a,t|a,b,2,1,|x,c,,,|c,a,1,3,1|c,c,4,4,0|a,b,0,0,0", {"counts": "h,a,t"}, 8, 3),
        (
            '{"model_a":"a","model_b":"b","winner":"model_a"}|{"model_a":"a","model_b":"a","winner":"tie"}|{"model_a":"c","model_b":"a","winner":"tie"}',
            {},
            2,
            1,
        ),
        ("winner,loser|a,b|c,bye|c,a", {"missing": "bye"}, 2, 1),
    ],
)
def test_unplayed_matches_and_self_comparisons_are_skipped_and_counted(text, options, total, skipped):
    data = read(text, **options)
    assert (data.total, data.skipped, sorted(data.items)) == (total, skipped, ["a", "b", "c"])


TASKS = ["c > a = b > d", "e > b = d > a"]
SHOWN = "ranker,i1,i2,i3,i4,best,worst|x,a,b,c,d,{},{}|x,a,b,d,e,{},{}"


def long(*columns):
    rows = zip([1] * 4 + [2] * 4, "abcdabde", *(column.split(",")[1:] for column in columns), strict=True)
    return "|".join(
        [
            "ranker,task,item," + ",".join(x.split(",")[0] for x in columns),
            *("x," + ",".join(map(str, row)) for row in rows),
        ]
    )


def qualtrics(order_tags, orders, best="Most", worst="Least"):
    tags = [f"Q{task}_{item}" for task in (1, 2) for item in range(1, 6)]
    asked = [f"Which do you like most and least? - {item}" for item in "abcde" * 2]
    rows = [
        ["ResponseId", *tags, *order_tags],
        ["Response ID", *asked, *["Which do you like most and least? - Display Order"] * len(order_tags)],
        ['"{""ImportId"":""x""}"'] * (11 + len(order_tags)),
        ["x", "", "", best, worst, "", worst, "", "", "", best, *orders],
    ]
    return "|".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SHOWN.format(*"cdea"), {"outcomes": "names"}),
        (SHOWN.format(*"CDDA"), {}),
        (SHOWN.format(*"3441"), {"shown": "i1,i2,i3,i4", "best": "best", "worst": "worst"}),
        (SHOWN.format(*"2330"), {}),
        ("ranker,v_d,v_a,v_b,v_c,best,worst|x,d,a,b,c,C,D|x,e,a,b,d,D,A", {}),
        (SHOWN.format("i3", "i4", "i4", "i1"), {}),
        (long("value,0,0,1,-1,-1,0,0,1"), {}),
        (long("value,0,0,1,-1,-1,0,0,1"), {"ranker": "ranker", "ranking": "task", "score": "value"}),
        (long("choice,,,Best,Worst,Worst,,,Best"), {}),
        (long("choice,0,0,7,9,9,0,0,7"), {"ranking": "task", "score": "choice", "best": 7, "worst": 9}),
        (long("best,0,0,1,0,0,0,0,1", "worst,0,0,0,1,1,0,0,0"), {}),
        (long("best,c,c,c,c,e,e,e,e", "worst,d,d,d,d,a,a,a,a"), {}),
        (qualtrics(["Q1_DO", "Q2_DO"], ["d¦a¦c¦b", "b¦e¦a¦d"]), {}),
        (qualtrics(["DO-Q-Q1", "DO-Q-Q2"], ["4¦1¦3¦2", "2¦5¦1¦4"], "2", "1"), {"best": "2", "worst": "1"}),
        (
            qualtrics(
                [f"Q{task}_DO_{item}" for task in (1, 2) for item in range(1, 6)], [*"2431", "", "3", "1", "", "4", "2"]
            ),
            {},
        ),
    ],
)
def test_many_forms_of_the_same_best_worst_answers(text, options):
    data = read(text, **options)
    assert (words(data), data.ties, data.ranker_names) == (TASKS, "unordered", ("x",))


def test_best_worst_codes_that_could_mean_two_things_are_a_question():
    found = follow(qualtrics(["Q1_DO", "Q2_DO"], ["d¦a¦c¦b", "b¦e¦a¦d"], "2", "1"))
    assert {name: data.in_words(0)[0] for name, data in found.items()} == {
        "--best 1 --worst 2": "d",
        "--best 2 --worst 1": "c",
    }
    assert words(follow(qualtrics([], []))["--shown all"])[0] == "c > a = b = e > d"
    found = follow("i1,i2,i3,best,worst|3,1,2,1,2|2,3,1,3,1")
    assert {name: data.in_words(0) for name, data in found.items()} == {
        "--outcomes names": "1 > 3 > 2",
        "--outcomes 1,2,3": "3 > 2 > 1",
    }


def test_best_worst_answers_may_be_partial_blank_or_contradictory():
    data = read("i1,i2,i3,best,worst|p,q,r,q,|p,q,r,,|p,q,r,r,r|p,q,,q,p")
    assert (words(data), data.skipped) == (["q > p = r", "q > p"], 2)
    with pytest.raises(rj.InputError, match=r"row 3, column 'worst'.*'z'"):
        read("i1,i2,i3,best,worst|p,q,r,q,p|p,q,r,q,z|p,q,r,r,p")


def test_ratings_of_minus_one_to_one_are_not_best_worst():
    assert read(long("value,1,0,1,-1,-1,0,0,1"), ranking="task", score="value").ties is None


@pytest.mark.parametrize(
    "model",
    [rj.Thurstonian(), rj.Thurstonian.johnson2002(), rj.PlackettLuce(), rj.NormalRUM(), rj.Mallows()],
    ids=lambda model: model.name,
)
def test_the_middle_is_unordered_for_every_model_however_it_was_built(model):
    ranks = np.random.default_rng(0).permuted(np.tile([1, 2, 2, 2, 3], (12, 1)), axis=1)
    assert model.ties_for(rj.Rankings.from_ranks(ranks)) == "unordered"
    assert rj.Rankings.from_ranks(ranks, ties="close").ties == "close"
    assert rj.Rankings.from_ranks([*ranks, [1, 1, 2, 3, 4]]).ties is None


def test_real_best_worst_surveys(shared):
    path = shared / "preferences/maxdiff_issues.csv"
    table, data = pd.read_csv(path), rj.read(path)
    picks = np.bincount(data.item, 1 - data.tier)
    assert dict(zip(data.items, picks, strict=True)) == table.groupby("item")["value"].sum().to_dict()
    assert (len(data), data.ranker_count, data.ties) == (350 * 13, 350, "unordered")

    trios = pd.read_csv(shared / "preferences/beans_with_local.csv", dtype={"ranking": str}).query(
        "ranking.str.isdigit()"
    )
    expected = [" > ".join(rows.sort_values("rank")["variety"]) for _, rows in trios.groupby("farm")]
    assert words(read(shared / "preferences/beans_tricot.csv")) == expected

    path = shared / "exports/qualtrics_maxdiff_pizza.csv"
    cells, data = pd.read_csv(path, skiprows=[1, 2]).iloc[:, 6:72], follow(path)["--best 2 --worst 1"]
    expected = np.nan_to_num(2 * cells.to_numpy() - 3).reshape(-1, 11).sum(axis=0)
    assert np.bincount(data.item, 1 - data.tier).tolist() == expected.tolist()
    assert (data.length.tolist(), data.ranker_count, data.items[0]) == ([5] * 36, 6, "Margherita")


def test_real_matches_and_seasons(shared):
    path = shared / "exports/football_2022_2024.csv"
    table, (data,) = pd.read_csv(path), follow(path).values()
    margin = table["home_score"] - table["away_score"]
    assert (
        np.array(data.items)[data.item[::2]].tolist()
        == table["home_team"].where(margin >= 0, table["away_team"]).tolist()
    )
    assert (data.tier_count == 1).tolist() == (margin == 0).tolist()

    path, options = shared / "exports/f1_2021_2025.csv", {"item": "Driver", "rank": "Position", "unranked": "absent"}
    (data,) = follow(path, ranking="Track", **options).values()
    assert (len(data), len(data.item)) == (114, len(pd.read_csv(path)))
    assert (
        contents(follow(path, unranked="absent")["--ranking Season,Track --item Driver --rank Position"])[-1][:3]
        == contents(data)[-1][:3]
    )
