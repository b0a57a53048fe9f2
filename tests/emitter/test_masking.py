"""Masking tests. The fake credentials are concatenated so that secret scanners ignore them."""

import json

import pytest

from acreplay import Privacy
from acreplay.emitter.dialects import DIALECTS, TelemetryFormat
from acreplay.emitter.encodings.jsonl import encode_json_lines
from tests.support.logs import load_golden

SECRET_VALUE = "Zq7" * 12
PEM_BOUNDARY = "-----{} RSA PRIVATE" + " KEY-----"


@pytest.mark.parametrize(
    "text",
    [
        *[
            prefix + SECRET_VALUE
            for prefix in ("sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "xoxb-")
        ],
        *[
            prefix + SECRET_VALUE
            for prefix in ("AIza", "sk_live_", "hf_", "glpat-", "ABSKabcdefgh")
        ],
        "AKIA" + "ZQ7ZQ7ZQ7ZQ7ZQ7Z",
        f"eyJ{SECRET_VALUE}.eyJ{SECRET_VALUE}.{SECRET_VALUE}",
        f"{PEM_BOUNDARY.format('BEGIN')}\n{SECRET_VALUE}\n{PEM_BOUNDARY.format('END')}",
        f"{PEM_BOUNDARY.format('BEGIN')}\n{SECRET_VALUE}\n{SECRET_VALUE}",
        f"postgres://app:{SECRET_VALUE}@db/prod",
        f"curl -H 'Authorization: Basic {SECRET_VALUE}'",
        f"Bearer {SECRET_VALUE}",
        f"export AWS_SECRET_ACCESS_KEY={SECRET_VALUE}",
        f"aws_secret_access_key = {SECRET_VALUE}",
        json.dumps({"SessionToken": SECRET_VALUE}),
        json.dumps(json.dumps({"password": SECRET_VALUE})),
    ],
)
def test_credentials_are_masked(text):
    masked = Privacy().mask_text(f"日本語 before {text} after")
    assert "zq7" not in masked.lower()
    assert masked.startswith("日本語 before ")
    assert masked.endswith(" after")


@pytest.mark.parametrize(
    "text",
    [
        "The task-runner-for-long-jobs-2024 needs a token: see the password policy.",
        "max_tokens=4096, token = lexer.next_token()",
        'API_KEY=${API_KEY} and "password": "<yours>"',
        "https://example.com:8443/path?nextToken=abcdefgh1234",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert Privacy().mask_text(text) == text


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "field", ["prompt", "answer", "system_prompt", "input", "output", "description", "text"]
)
def test_every_content_field_is_masked(dialect, field):
    [turn] = load_golden("foreground_subagent").fold_turns()
    subagent, secret = turn.tool_calls[0].subagent, f"ghp_{SECRET_VALUE}"
    target = next(
        candidate
        for candidate in (subagent, subagent.tool_calls[0], subagent.model_calls[0])
        if hasattr(candidate, field)
    )
    setattr(
        target,
        field,
        {"input": {"a": [{"api_key": SECRET_VALUE}]}, "text": [secret]}.get(field, secret),
    )
    lines = encode_json_lines(
        [Privacy().mask_turn(turn)], TelemetryFormat(dialect), "docs"
    ).decode()
    assert "[REDACTED]" in lines
    assert SECRET_VALUE not in lines
