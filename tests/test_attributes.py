"""Attributes of rankers: from tables and files, and as segments."""

import io

import numpy as np
import pandas as pd
import pytest

import rankjax as rj
from rankjax.data import attributes

WIDE = "id,A,B,C,Age,Gender\nu,1,2,3,34,male\nv,,,,50,Female\nw,2,1,3,,Male\nx,3,2,1,61,\ny,1,3,2,20,Male\n"
LONG = "ranker,task,item,rank,Age\np,1,a,1,30\np,1,b,2,\np,2,a,2,\np,2,b,1,30\nq,1,a,1,\nq,1,b,2,41\n"


def columns(data):
    return {name: values.tolist() for name, values in attributes.as_columns(data).items()}


def test_columns_of_the_file_follow_their_rankers_past_blank_rows_and_cells():
    data = rj.read(io.StringIO(WIDE), attributes="Age,gender")
    assert data.items == ("A", "B", "C")
    np.testing.assert_equal(columns(data), {"Age": [34, np.nan, 61, 20], "Gender": ["Male", "Male", "", "Male"]})
    assert rj.read(io.StringIO(WIDE.replace("34,male", "34,Male.")), attributes="Gender").attribute_categories == (
        ("Male",),
    )
    assert columns(data.take([2]))["Age"] == [61]
    assert columns(rj.read(io.StringIO(LONG), ranking="task", attributes="Age")) == {"Age": [30, 30, 41]}
    with pytest.raises(rj.InputError, match=r"row 5, column 'Age'.*'p' has another value"):
        rj.read(io.StringIO(LONG.replace("1,30\nq", "1,31\nq")), ranking="task", attributes="Age")


def test_a_table_is_matched_by_name_or_by_order(tmp_path):
    data = rj.Rankings.from_orders([["a", "b"], ["b", "a"], ["a", "b"]])
    assert columns(data.with_ranker_attributes({"x": [1, 2, 3]})) == {"x": [1, 2, 3]}
    with pytest.raises(rj.InputError, match="3 rankers, but 2 rows"):
        data.with_ranker_attributes({"x": [1, 2]})
    named = rj.Rankings.from_pairs(list("aba"), list("bab"), rankers=list("qpq"))
    table = pd.DataFrame({"ranker": ["p", "q", "other"], "x": ["one", "two", "three"]})
    assert columns(named.with_ranker_attributes(table)) == {"x": ["two", "one", "two"]}
    assert "1 rankers are not in the table" in named.with_ranker_attributes(table[1:]).notes[-1]
    with pytest.raises(rj.InputError, match="the table has the rankers 'other'"):
        named.with_ranker_attributes(table[2:])
    (tmp_path / "people.csv").write_text("person,x,y\nq,1,2\np,3,4\n")
    read = rj.read(io.StringIO(LONG), ranking="task", ranker_attributes=tmp_path / "people.csv")
    assert columns(read) == {"x": [3, 3, 1], "y": [4, 4, 2]}


def test_attributes_are_written_or_refused(tmp_path):
    data = rj.read(io.StringIO(WIDE), attributes="Age,Gender")
    rj.write(data, tmp_path / "long.csv")
    np.testing.assert_equal(columns(rj.read(tmp_path / "long.csv", attributes="Age,Gender")), columns(data))
    with pytest.raises(rj.InputError, match="can hold the rankers' attributes"):
        rj.write(data, tmp_path / "data.soc")


def test_a_slip_among_numbers_and_a_column_of_names_are_refused():
    data = rj.Rankings.from_orders([["a", "b"]] * 70)
    with pytest.raises(rj.InputError, match=r"row 70.*'forty' is not a number"):
        data.with_ranker_attributes({"age": [*map(str, range(69)), "forty"]})
    with pytest.raises(rj.InputError, match="70 categories"):
        data.with_ranker_attributes({"name": [f"n{at}" for at in range(70)]})


def test_numbers_are_cut_into_thirds_and_codes_are_categories():
    table = {"age": [*range(1, 10), None], "code": [1, 2] * 5, "same": ["x"] * 10}
    found = attributes.design(rj.Rankings.from_orders([["a", "b"]] * 10).with_ranker_attributes(table))
    assert [names for names, _ in found.segments] == [["1 to 3", "4 to 6", "7 to 9", "(blank)"], ["1", "2"], ["x"]]
    assert found.segments[0][1].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]
    assert found.attribute.tolist() == [0, 0, 1, 2]
    np.testing.assert_allclose(found.columns.mean(axis=1), 0, atol=1e-6)
