from dataclasses import fields, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rankjax as rj
from rankjax import functional
from rankjax.data import graph, pairs
from rankjax.data.to_lattice import LatticeBuilder

Rankings, NAN = rj.Rankings, np.nan


def words(data):
    return [data.in_words(row) for row in range(len(data))]


@pytest.mark.parametrize("ranks", [[1, 2, 2, 4], [1, 2, 2, 3], [1, 2.5, 2.5, 4], [0, 1, 1, 2]])
def test_all_styles_of_tied_ranks_agree(ranks):
    assert Rankings.from_ranks([ranks], items=list("abcd")).to_ranks().tolist() == [[1, 2.5, 2.5, 4]]


@pytest.mark.parametrize(
    "data",
    [
        lambda: Rankings.from_ranks(jnp.array([[2, 1, 3], [1, 3, 2]]), items=list("abc")),
        lambda: Rankings.from_ranks(pd.DataFrame({"c": [3, 2], "b": [1, 3], "a": [2, 1]}), items=list("abc")),
        lambda: Rankings.from_orders([["b", "a", "c"], ["a", "c", "b"]]),
        lambda: Rankings.from_orders(np.array([[1, 0, 2], [0, 2, 1]]), items=list("abc")),
        lambda: Rankings.from_scores({"a": [0.5, 9], "b": [0.7, -1], "c": [0.1, 0]}),
        lambda: Rankings.from_long({"ranking": [7, 9, 7, 9, 7, 9], "item": list("aabbcc"), "rank": [2, 1, 1, 3, 3, 2]}),
    ],
)
def test_constructors_agree(data):
    assert words(data()) == ["b > a > c", "a > c > b"]


def test_one_ranking_can_have_ties_a_tail_and_absences():
    expected = ["a > b = c > (d, e)"]
    table = {"ranking": [1] * 6, "item": list("abcdef"), "rank": [1, 2, 2, "DNF", "DQ", "DNS"]}
    assert words(Rankings.from_long(table, unranked="absent")) == expected
    assert (
        words(Rankings.from_orders([["a", ("b", "c")]], list("abcdef"), tails=[["d", "e"]], unranked="absent"))
        == expected
    )


def test_pairs_follow_column_names_and_flags():
    frame = pd.DataFrame({"loser": ["b", "c"], "winner": ["a", "a"]})
    assert words(Rankings.from_pairs(frame, tied=["no", "yes"])) == ["a > b", "a = c"]


def test_blank_rankings_are_skipped_and_counted():
    data = Rankings.from_ranks(
        np.ma.masked_equal([[1, 2], [9, 9], [2, 1]], 9), weights=[2, 3, 1], rankers=["x", "y", "z"]
    )
    assert (data.total, data.skipped, data.ranker_names) == (3, 3, ("x", "z"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Rankings.from_orders([["a", "b"], ["b", "b"]]), "row 2.*'b' appears more than once"),
        (lambda: Rankings.from_ranks([[1, 2], [1, "x"]], items=["a", "b"]), "row 2, column 'b'.*'x'"),
        (lambda: Rankings.from_ranks([[1, np.inf]]), "row 1.*'inf'"),
        (lambda: Rankings.from_ranks([[1, 2, -1]]), "-1 is not a rank"),
        (lambda: Rankings.from_ranks([[1, 2, 3], [1, 2, 0]]), "row 2.*0 is not a rank"),
        (lambda: Rankings.from_ranks([[1, 2, 3], [1, 2]]), "row 2.*2 values"),
        (lambda: Rankings.from_ranks([[1, 2], [1, NAN]]), "(?s)row 2.*absent.*below"),
        (lambda: Rankings.from_ranks([[1, 2]], weights=[-1]), "row 1.*negative"),
        (lambda: Rankings.from_ranks([[1, 2]], items=["a", "a"]), "named twice"),
        (lambda: Rankings.from_ranks([]), "no rankings"),
        (lambda: Rankings.from_orders([[0, 1], [0, 2]], items=["a", "b"]), "row 2.*unknown item '2'"),
        (lambda: Rankings.from_orders([[0, -1]], items=["a", "b"]), "unknown item '-1'"),
        (
            lambda: Rankings.from_orders([["Tea", "Milk"], ["tea", "Milk"]], unranked="absent"),
            "case or spacing",
        ),
        (lambda: Rankings.from_orders(["abc"]), "list of items"),
        (lambda: Rankings.from_pairs(["a"], ["a"]), "itself"),
        (lambda: Rankings.from_pairs(["a"], ["b"], unranked="below"), "always absent"),
        (
            lambda: Rankings.from_long({"ranking": [1, 1], "item": ["a", "b"], "rank": [1, 2], "group": ["g", "h"]}),
            "more than one group",
        ),
    ],
)
def test_bad_input_names_the_row_and_the_cause(build, message):
    with pytest.raises(rj.InputError, match=message):
        build()


def test_wins_count_unranked_items_as_below():
    data = Rankings.from_orders([["a"], [("b", "c"), "a"]], list("abcd"), unranked="below", weights=[2, 1])
    assert pairs.wins(data).tolist() == [[0, 2, 2, 3], [1, 0, 0, 1], [1, 0, 0, 1], [0, 0, 0, 0]]


def test_repeated_rankings_are_merged_but_different_ones_are_not():
    orders = [
        ["a", "b", "c"],
        ["a", ("b", "c")],
        ["a", ("c", "b")],
        ["a", "c", "b"],
        ["a", "b", "c"],
        ["a", "b"],
    ]
    merged = graph.distinct(Rankings.from_orders(orders, unranked="absent"))
    assert merged.weight.tolist() == [2, 2, 1, 1]


def test_the_layouts_follow_the_entries_not_the_longest_ranking():
    rng = np.random.default_rng(0)
    orders = [*(rng.choice(2000, 5, replace=False).tolist() for _ in range(5000)), list(range(1000))]
    data = Rankings.from_orders(orders, unranked="absent", groups=rng.integers(500, size=len(orders)))
    laid = LatticeBuilder(data, biased=True).lattice()
    assert laid.item_group.size < 1.5 * len(data.item)
    assert laid.item_group_count == len(set(zip(data.item, data.group[data.row], strict=True)))
    assert sum(block.item.size for block in data.blocks.blocks) < 1.5 * len(data.item)


def test_rankings_do_not_come_back_from_a_tree_map_as_other_rankings():
    data = Rankings.from_orders([["a"], ["b", "c"]], unranked="below", ties="close", rankers=["x", "y"])
    mapped = jax.tree.map(lambda x: x, data)
    assert mapped.below
    absent = Rankings.from_orders([["a", "b"]])
    assert functional.stack([absent, replace(absent, below=True)]).below.tolist() == [False, True]
    assert jax.tree.structure(mapped) == jax.tree.structure(data)
    assert np.array_equal(mapped.blocks.blocks[0].item, data.blocks.blocks[0].item)
    for name in ({field.name for field in fields(data)} | {"has_ties", "complete"}) - {"below", "weight"}:
        with pytest.raises(AttributeError, match="use the original"):
            getattr(mapped, name)


@pytest.mark.parametrize("unranked", ["absent", "below"])
def test_both_ways_of_counting_wins_agree_with_a_table_of_ranks(unranked, monkeypatch):
    rng = np.random.default_rng(0)
    ranks = np.where(rng.random((40, 9)) < 0.4, np.nan, rng.integers(1, 7, (40, 9)))
    data, some = Rankings.from_ranks(ranks, unranked=unranked, weights=rng.random(40)), np.array([7, 0, 3])
    table = data.to_ranks()
    expected = np.einsum("r,rij->ij", data.weight, table[:, :, None] < table[:, None])
    for cost in (0, 1000):
        monkeypatch.setattr(pairs, "_INDEXING_COST", cost)
        np.testing.assert_allclose(pairs.wins(data), expected, atol=1e-12)
        np.testing.assert_allclose(pairs.wins(data, some), expected[np.ix_(some, some)], atol=1e-12)


def test_over_takes_only_the_rankings_own_items():
    data = Rankings.from_orders([[1, 2, 3], [3, 1, 2]])
    assert [data.over([3, 2]).in_words(row) for row in (0, 1)] == ["2 > 3", "3 > 2"]
    for names, message in ((["1", "4"], "unknown item '4'"), (["1", "2", "1"], "'1' twice")):
        with pytest.raises(rj.InputError, match=message):
            data.over(names)


def test_links_that_a_sample_of_many_rankings_misses_still_count():
    pairs = np.tile([[0, 1], [1, 0], [1, 0], [2, 3], [3, 2], [3, 2], [3, 2]], (1000, 1))
    assert graph.compared(Rankings.from_pairs(pairs)).set.tolist() == [0, 0, 1, 1]
    pairs[1] = 1, 2
    one_way = graph.compared(Rankings.from_pairs(pairs))
    assert not one_way.set.any()
    assert graph.divisions(one_way) is not None
    pairs[2], pairs[3], pairs[4] = (3, 0), (0, 4), (4, 0)
    linked = graph.compared(Rankings.from_pairs(pairs))
    assert len(linked.items) == 5
    assert graph.divisions(linked) is None


def test_an_unknown_name_among_many_items_is_answered_with_the_likeliest():
    data = Rankings.from_orders([[*"abcdefghij", "Healthcare"]])
    with pytest.raises(rj.InputError, match=r"unknown item 'health'; the most alike are 'Healthcare'$"):
        data.index_of(["a", "health"])
