"""Every file of real rankings is read as a few lines of plain pandas or Python read it."""

import ast
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import rankjax as rj


def assert_same(data, ranks):
    """`ranks` has a row for each ranking and a column for each item."""
    ranks = ranks.dropna(how="all").rename(columns=lambda name: " ".join(str(name).split()))
    ours = pd.DataFrame(data.to_ranks(), columns=data.items)
    assert sorted(data.items) == sorted(ranks.columns)
    np.testing.assert_allclose(ours, ranks[list(data.items)].rank(axis=1, na_option="bottom" if data.below else "keep"))


def from_orders(rows):
    return pd.DataFrame(
        [{name: place for place, name in reversed(list(enumerate(row))) if pd.notna(name)} for row in rows]
    )


def matching(folder, pattern, least):
    paths = sorted(folder.glob(pattern))
    assert len(paths) >= least
    return paths


def test_tables_of_ranks(shared):
    for path in [
        *matching(shared, "crowds/*.csv", 15),
        shared / "classic/salad.csv",
        shared / "classic/nfl_qb_ranks.csv",
    ]:
        assert_same(rj.read(path), pd.read_csv(path))
    assert_same(
        rj.read(shared / "classic/potato_visual.csv"),
        pd.read_csv(shared / "classic/potato_visual.csv", index_col=0),
    )


def test_the_primate_table_three_ways(shared):
    wide = pd.read_csv(shared / "primates/wide.csv", index_col=0).T
    assert_same(rj.read(shared / "primates/wide.csv", transpose=True, unranked="absent"), wide)
    assert_same(rj.example("primates"), wide)
    long = rj.read(shared / "primates/long.csv", ranking="procedure", item="genus", unranked="absent")
    assert_same(long.take(np.argsort(long.ranker)), wide)


def test_preflib(shared):
    for path in matching(shared, "preflib/*.[st]o[ci]", 12):
        text, data = path.read_text(), rj.read(path, unranked="below")
        first, firsts = (
            Counter(),
            np.bincount(data.item[data.tier == 0], data.weight[data.row[data.tier == 0]], len(data.items)),
        )
        for count, order in re.findall(r"^(\d+): (.*)$", text, re.M):
            top = ast.literal_eval(f"[{order}]")[0]
            first.update(dict.fromkeys(top if isinstance(top, set) else [top], int(count)))
        assert firsts.tolist() == [first[number + 1] for number in range(len(data.items))]
        assert data.total == int(re.search(r"NUMBER VOTERS: (\d+)", text)[1])
    for path in matching(shared, "preflib/old_format/*", 1):
        old, new = (rj.read(source, unranked="below") for source in (path, shared / "preflib" / path.name))
        np.testing.assert_allclose(old.weight @ old.to_ranks(), new.weight @ new.to_ranks())


def test_the_imbued_ballots_are_the_original_ones(shared):
    imbued, original = (
        rj.read(shared / "preflib/00001-00000002.toc"),
        rj.read(shared / "preflib/00001-00000002.soi", unranked="below"),
    )
    assert imbued.below
    assert not imbued.has_ties
    np.testing.assert_allclose(imbued.weight @ imbued.to_ranks(), original.weight @ original.to_ranks())


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_qualtrics(shared, suffix):
    data = rj.read(shared / f"exports/qualtrics_courses.{suffix}")
    ranks = pd.read_csv(shared / "exports/qualtrics_courses.csv", header=1, skiprows=[2]).iloc[:, 9:]
    assert_same(data, ranks.rename(columns=lambda name: name.split(" - ")[1]))
    assert (len(data), data.skipped) == (55, 10)
    assert rj.fit(rj.Borda(), data).items["location"].iloc[[0, -1]].round(3).tolist() == [-2.4, -5.855]


def test_forms(shared):
    path = shared / "exports/googleforms_grid.csv"
    ranks = pd.read_csv(path).iloc[:, :11].map(lambda cell: float(cell[:-2]), na_action="ignore")
    assert_same(
        rj.read(path, columns="pizza", unranked="below"),
        ranks.rename(columns=lambda name: name.split("[")[1][:-1]),
    )
    path = shared / "exports/googleforms_movienight.csv"
    assert_same(rj.read(path), from_orders(pd.read_csv(path).iloc[:, 1:].to_numpy()))
    data = rj.read(shared / "exports/msforms_trial.xlsx", sheet=3, columns="Question")
    assert [data.in_words(row) for row in (0, 1)] == [
        "Option 2 > Option 1 > Option 3",
        "Option 3 > Option 1 > Option 2",
    ]


def test_ballot_records(shared):
    path = shared / "exports/cvr_ess_portland_sample.xlsx"
    ranks = from_orders(pd.read_excel(path, engine="openpyxl").iloc[:, 3:].to_numpy()).drop(
        columns=["undervote", "overvote"]
    )
    assert_same(rj.read(path, unranked="below", repeats="first"), ranks)


def test_races(shared):
    path = shared / "exports/f1_2023_race_results.csv"
    table = pd.read_csv(path).assign(place=lambda t: pd.to_numeric(t["Position"], errors="coerce").fillna(99))
    ranks = table.pivot(index="Track", columns="Driver", values="place").loc[table["Track"].unique()]
    assert_same(rj.read(path, ranking="Track", item="Driver", rank="Position", unranked="absent"), ranks)
    path = shared / "classic/nascar_orders.csv"
    orders = [[int(x) for x in row if x == x] for row in pd.read_csv(path).to_numpy()]
    assert_same(rj.read(path, layout="orders", unranked="absent"), from_orders(orders))


def test_votes_and_scores(shared):
    path = shared / "exports/llm_battles_llmfao.csv"
    votes = [
        {vote.left: 1, vote.right: {"left": 2, "tie": 1, "right": 0}[vote.winner]}
        for vote in pd.read_csv(path).itertuples()
    ]
    assert_same(rj.read(path, ranker="worker"), pd.DataFrame(votes))
    path = shared / "exports/llm_leaderboard_livebench.csv"
    assert_same(rj.read(path, layout="scores", transpose=True), -pd.read_csv(path, index_col=0).T)
    path = shared / "classic/pudding.csv"
    data, table = rj.read(path, left="i", right="j", counts="w_ij,w_ji,t_ij"), pd.read_csv(path)
    assert (data.total, data.weight[data.tier_count == 1].sum()) == (table["r_ij"].sum(), table["t_ij"].sum())
