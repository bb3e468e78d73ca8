"""Exports of survey tools."""

import zipfile

import pytest
from reading import BELOW, follow, opened, read, words

import rankjax as rj

TWO = ["Kale > Leek > Other", "Leek > Kale > Other"]
CODES = '"{""ImportId"":""x""}"'
EXPORT = "|".join(
    [
        "Status,ResponseId,DistributionChannel,Q1_1,Q1_2,Q1_3,Q1_3_TEXT,Q1_DO_1,Q1_DO_2,Q1_DO_3",
        "Response Type,Response ID,Distribution Channel,Rank - Kale,Rank - Leek,Rank - Other,Rank - Other - Text,"
        "Rank - Display Order Kale,Rank - Display Order Leek,Rank - Display Order Other",
        ",".join([CODES] * 10),
        "Survey Preview,R_p,preview,3,2,1,,1,2,3",
        "IP Address,R_a,anonymous,1,2,3,2,3,1,2",
        "IP Address,R_b,anonymous,2,1,3,-99,1,3,2",
        "IP Address,R_c,anonymous,-99,-99,-99,-99,2,1,3",
    ]
)


@pytest.mark.parametrize("options", [{}, {"columns": "Rank"}, {"columns": "Q1"}])
def test_qualtrics_without_previews_display_orders_typed_text_or_its_code_for_no_answer(options):
    data = read(EXPORT, ranker="ResponseId", **options)
    assert (words(data), data.ranker_names, data.skipped) == (TWO, ("R_a", "R_b"), 2)
    assert len(read(EXPORT, previews=True, **options)) == 3


@pytest.mark.parametrize(
    "header",
    [
        "ResponseID,Q1_1,Q1_2,Q1_3|ResponseID,Rank these-Kale,Rank these-Leek,Rank these-Other|{'ImportId': 'a'},{'ImportId': 'b'},{'ImportId': 'c'},{'ImportId': 'd'}",
        "V1,Q1_1,Q1_2,Q1_3|ResponseID,Well-known?-Kale,Well-known?-Leek,Well-known?-Other",
    ],
)
def test_older_qualtrics_headers(header):
    data = read(f"{header}|R_a,1,2,3|R_b,2,1,3", ranker="ResponseId")
    assert (words(data), data.ranker_names) == (TWO, ("R_a", "R_b"))


def test_hyphens_in_older_item_names_are_kept():
    assert read("V1,Q1_1,Q1_2|ResponseID,Which?-Co-op,Which?-Co-working|R_a,1,2").items == ("Co-op", "Co-working")


def test_a_zip_of_one_file_or_of_several(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Survey.csv", opened(EXPORT).read())
        archive.writestr("__MACOSX/._Survey.csv", "x")
    assert words(read(path)) == TWO
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("readme.txt", "About")
    with pytest.raises(rj.InputError, match=r"--sheet Survey\.csv"):
        rj.read(path)
    assert words(rj.read(path, sheet="Survey.csv")) == TWO


def test_a_surveymonkey_column_goes_by_its_question_and_a_blank_is_a_group():
    data = read("RespondentID,Rank these,,,Gender|,Kale,Leek,Other,Response|11,1,2,3,Male|12,2,1,3,", group="Gender")
    assert (words(data), data.group_names, data.group.tolist()) == (TWO, ("Male", "(blank)"), [0, 1])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,Which do you eat?|1,Kale;Plum|2,Kale;Leek;Plum|3,Leek|4,Leek;Plum", {}),
        ("id,Eat - Kale,Eat - Leek,Eat - Plum|x,1,,1|y,1,1,1|z,,1,", {}),
        ("Kale,Leek,Plum|1,0,1|0,1,1|1,1,0", {}),
        ("id,A,B,C|x,Kale,,Plum|y,Kale,Leek,Plum|z,,Leek,", {"layout": "orders", "columns": "2-4"}),
    ],
)
def test_ticked_boxes_are_not_rankings(text, options):
    with pytest.raises(rj.InputError, match="ticked boxes"):
        read(text, **BELOW, **options)
    follow(text, **BELOW, **options)


@pytest.mark.parametrize(
    "text",
    [
        "Eat,Rank|Kale;Plum;,Kale;Leek;Other;|Leek;,Leek;Kale;Other;",
        "Eat,Kale,Leek,Other|Kale;Plum,1,2,3|Kale;Leek;Plum,2,1,3",
        "Eat - Kale,Eat - Leek,Rank - Kale,Rank - Leek,Rank - Other|1,1,1,2,3|,1,2,1,3",
    ],
)
def test_ticked_boxes_beside_a_ranking_are_passed_over(text):
    assert words(read(text)) == TWO


@pytest.mark.parametrize(
    "rows",
    [
        "3 (best),2,1 (worst)|2,3 (best),1 (worst)",
        "3,2,1 - Least favourite|2,3,1 - Least favourite",
        "3 = Most important,2,1|2,3 = Most important,1",
        "3 = excellent,2,1 = poor|2,3 = excellent,1 = poor",
        "1 (best),2,3 (worst)|2,1 (best),3 (worst)",
        "1 - Most liked,2,3|2,1 - Most liked,3",
    ],
)
def test_labels_say_which_end_is_best(rows):
    assert words(read(f"Vote [Kale],Vote [Leek],Vote [Other]|{rows}")) == TWO
    assert words(read(f"Vote [Kale],Vote [Leek],Vote [Other]|{rows}", first_rank=1))[0][0] == "KO"[rows[0] == "3"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Q [a],Q [b],Q [c]|1,2,|2,1,", {}),
        ("Q [c],Q [a],Q [b]|,1,2|,2,1", {"columns": "Q"}),
        ("a,c,b|1,,2|2,,1", {}),
        ("id,a,b,c,Comments|x,1,2,,|y,2,1,,", {}),
    ],
)
def test_an_item_that_nobody_ranked_is_still_an_item(text, options):
    data = read(text, **BELOW, **options)
    assert (sorted(data.items), words(data)) == (["a", "b", "c"], ["a > b > (the rest)", "b > a > (the rest)"])


def test_the_star_wars_survey_by_gender(shared):
    data = read(shared / "preferences/starwars_surveymonkey.csv", group="Gender", **BELOW)
    assert (len(data), sorted(data.group_names)) == (836, ["(blank)", "Female", "Male"])
