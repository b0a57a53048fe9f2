"""The replacement of local paths and account details in a golden's text."""

import json
import random

import pytest

from acreplay import Privacy
from acreplay.model import event_kinds
from acreplay.model.events import Event
from acreplay.testing.goldens.sanitizer import build_anonymizer, sanitize_events

CWDS = ["/srv/注文/app", "/srv/two\nlines"]
EXPECTED_BY_TEXT = {
    "/srv/注文/app/main.py": "<cwd>/main.py",
    "/srv/発送/app": "/srv/発送/app",
    "/srv/two\nlines": "<cwd>",
    "/home/ann/notes": "<home>/notes",
    r"C:\Users\ann\notes": r"<home>\notes",
    "/private/var/folders/ab/cd/T/x": "<tmp>/x",
    "arn:aws:iam::123456789012:role/x": "arn:aws:iam::000000000000:role/x",
    "pytest-of-ann": "pytest-of-user",
    "Git user: Ann Lee\n": "Git user: <user>\n",
    "example.com/home/page": "example.com/home/page",
    "発送 😀": "発送 😀",
    "": "",
}


def test_replacement_is_independent_of_the_surrounding_lines():
    anonymize_text, generator = build_anonymizer(CWDS), random.Random(1)
    for _ in range(500):
        text = expected = ""
        for part in generator.choices(list(EXPECTED_BY_TEXT), k=6):
            separator = generator.choice([" ", "\n", "\r\n", "\n\n"])
            text += part + separator
            expected += EXPECTED_BY_TEXT[part] + separator
        assert anonymize_text(text) == expected


@pytest.mark.parametrize("encoded_path", [rb"/home/ann", rb"\/home\/ann", rb"/\u0068ome/ann"])
def test_path_is_replaced_in_any_json_encoding(encoded_path):
    body = b'{"type":"user","message":{"content":"Read %b/notes"}}' % encoded_path
    [event] = sanitize_events([Event(0, 0, event_kinds.APP_USER, body)], Privacy())
    assert json.loads(event.body)["message"]["content"] == "Read <home>/notes"


@pytest.mark.parametrize("depth", [150, 2000, 100_000])
def test_path_beside_a_deeply_nested_value_is_replaced(depth):
    nested_value = b"[" * depth + b"]" * depth
    body = b'{"message":{"content":"/home/ann/notes"},"other":%b}' % nested_value
    [event] = sanitize_events([Event(0, 0, event_kinds.APP_USER, body)], Privacy())
    assert json.loads(event.body) == {"message": {"content": "<home>/notes"}}
