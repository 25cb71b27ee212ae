from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request

from newkind.core import access
from newkind.core.errors import UserError


def status(token, headers, **options):
    headers = {"host": "127.0.0.1:3000", **headers}
    raw = [(k.encode(), v if isinstance(v, bytes) else v.encode()) for k, v in headers.items()]
    try:
        access.check(Request({"type": "http", "headers": raw}), token, **options)
    except access.Denied as denied:
        return denied.status_code
    return 200


@settings(derandomize=True, max_examples=60)
@given(st.text().filter(str.strip) | st.sampled_from(["P@ssw0rd!*'()", "a%41", "voilà", "a b"]))
def test_any_token_is_accepted_as_it_is_or_percent_encoded_and_no_other_is(text):
    token = access.clean_token(f" {text}\n")
    for sent in (token, quote(token, ""), quote(token, "!*'()")):
        assert status(token, {"authorization": f"Bearer {sent}"}) == 200
        assert status(token, {"authorization": f"Bearer {sent}x"}) == 401
    assert status(token, {"cookie": f"c={quote(token, '')}"}, cookie="c") == 200
    assert status(token, {"cookie": f"c={quote(token, '')}"}) == 401


def test_a_token_is_accepted_in_latin_1_as_pythons_clients_send_it():
    assert status("pässword", {"authorization": "bearer  pässword ".encode("latin-1")}) == 200


@pytest.mark.parametrize("text", ["", " ", "\n"])
def test_an_empty_token_is_refused_and_lets_nobody_in(text):
    with pytest.raises(UserError, match="empty"):
        access.clean_token(text)
    assert status("", {"authorization": f"Bearer {text}"}, cookie="c") == 401


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"host": "LOCALHOST"}, 200),
        ({"host": "[::1]:3000"}, 200),
        ({"origin": "http://127.0.0.1:3000"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example:3000"}, 403),
        ({"host": "localhost.example"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_with_no_token_only_this_machine_and_our_own_page_get_in(headers, expected):
    assert status(None, headers) == expected


def test_a_token_or_a_waiver_allows_any_host_but_no_other_sites_page():
    proxied = {"host": "model.example", "authorization": "Bearer t"}
    foreign = {**proxied, "origin": "http://other.example"}
    assert [status("t", proxied), status(None, proxied, any_host=True)] == [200, 200]
    assert [status("t", foreign), status(None, foreign, any_host=True)] == [403, 403]
