import pytest

from tests.review.apps import Script
from tests.review.wild import species


def names(app, **query):
    return list(dict.fromkeys(image["path"] for image in app.images(**query)))


def test_words_find_paths_and_a_whole_name_comes_first(any_wild):
    app = Script.in_process(any_wild)
    assert names(app, text="NORTH\\owl_02.JPG") == ["north/owl_02.jpg"]
    assert names(app, text="02 owl") == ["north/owl_02.jpg"]
    assert names(app, text="xywh") == names(app, text="%") == names(app, text=".*") == []
    reply = app.get("search", text="owl", count=3)
    assert len(reply["ids"]) == 30
    assert [image["id"] for image in reply["images"]] == reply["ids"][:3]


def test_a_match_in_the_name_comes_before_one_in_a_folder(app):
    found = names(app, text="1")
    assert all(path.endswith("1 é.png") for path in found[:8])
    assert found[-1] == "yellow/1/5 é.png"


def test_filters_narrow_by_folder_day_class_and_column(any_wild):
    app = Script.in_process(any_wild)
    assert app.get("search/filters") == {
        "folders": ["north", "south"],
        "dated": True,
        "columns": {"weather": ["Rain", "dry"]},
    }
    assert {path[:5] for path in names(app, folder="North/")} == {"north"}
    assert names(app, folder="nor") == []
    one_day = {"since": "2024-03-02", "until": "2024-03-02"}
    assert names(app, text="owl", **one_day) == ["north/owl_02.jpg", "north/owl_03.jpg"]
    assert names(app, text="owl_0", where="Weather=rain") == [
        "south/owl_00.jpg",
        "south/owl_05.jpg",
    ]
    assert set(map(species, names(app, label="new-003", text="w_"))) >= {"crow"}
    assert names(app, label="new-003", text="deer") == []
    assert set(map(species, names(app, show="labelled"))) == {"deer", "fox"}


@pytest.mark.parametrize(
    ("query", "message"),
    [({"where": "wind=strong"}, "no column 'wind'"), ({"since": "March"}, "since: ")],
)
def test_a_filter_that_cannot_be_applied_is_refused(app, query, message):
    assert message in app.client.get("/api/search", params=query).json()["error"]


def test_images_with_no_date_offer_no_date_filter_and_pass_none(app):
    assert not app.get("search/filters")["dated"]
    assert names(app, until="2100-01-01") == []
