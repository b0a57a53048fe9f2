"""`acreplay stats`, compared with `replay()`."""

import json
import random
import statistics
from collections import Counter

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

import acreplay
from acreplay.eventlog.store import EventLog
from acreplay.model.event_kinds import STARTED
from acreplay.model.events import encode_json
from acreplay.model.scores import Score
from tests.support.logs import (
    DAY_NS,
    GOLDEN_NAMES,
    HOUR_NS,
    load_events,
    make_log,
    truncate_events,
    write_recording,
)

SEED_COUNT = 4


def write_labelled_log(path, name, metadata, *, is_truncated=False, **settings):
    events = [
        replace(event, body=encode_json(json.loads(event.body) | metadata))
        if event.kind == STARTED
        else event
        for event in load_events(name, session=path.stem, **settings)
    ]
    if is_truncated and any(event.kind == "cli/result" for event in events):
        events = truncate_events(events)
    return write_recording(path, events)


def sum_known(values):
    known_values = [value for value in values if value is not None]
    return sum(known_values) if known_values else None


def assert_totals_equal(rows, turns):
    usages = [turn.usage for turn in turns if turn.usage]
    for name, sources in (("cost_usd", turns), ("input_tokens", usages), ("output_tokens", usages)):
        expected = sum_known(getattr(source, name) for source in sources)
        assert sum_known(row.get(name) for row in rows) == pytest.approx(expected, abs=1e-8), name


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_totals_equal_those_of_replay_for_every_grouping_and_filter(cli, tmp_path, seed):
    generator = random.Random(seed)
    names = GOLDEN_NAMES[seed::SEED_COUNT]
    for name in names:
        metadata = {"user_id": generator.choice(["u1", "u2", None])}
        metadata["tags"] = generator.choice([{}, {"region": "eu"}, {"region": "us"}])
        write_labelled_log(
            tmp_path / f"{name}.db",
            name,
            metadata,
            is_truncated=generator.random() < 0.2,
            age_ns=generator.randrange(4) * DAY_NS + HOUR_NS,
        )
    for options, arguments in (
        ((), {}),
        (("--since", "2d"), {"since": "2d"}),
        (("--where", "user_id=u1"), {"where": {"user_id": "u1"}}),
        (("--session", names[0]), {"session": names[0]}),
    ):
        turns = list(acreplay.replay(tmp_path, **arguments))
        rows_by_keys = {
            keys: cli(
                "stats", tmp_path, "--json", *options, *(("--by", keys) if keys else ())
            ).parse_json_lines()
            for keys in ("", "model", "user_id,region", "day,model", "tool")
        }
        assert Counter(
            {row["tool"]: row["call_count"] for row in rows_by_keys.pop("tool")}
        ) == Counter(c.short_name for t in turns for a in t.agents() for c in a.tool_calls)
        for rows in rows_by_keys.values():
            assert_totals_equal(rows, turns)
        assert {
            (row.get("user_id"), row.get("region")): row["turn_count"]
            for row in rows_by_keys["user_id,region"]
        } == Counter((turn.user_id, turn.tags.get("region")) for turn in turns)
        [total] = rows_by_keys[""]
        assert total["turn_count"] == len(turns)
        assert total["error_rate"] == statistics.mean(t.outcome == "failed" for t in turns)
        median_ms = statistics.median(turn.end - turn.start for turn in turns) / 1e6
        assert total["duration_p50_ms"] == pytest.approx(median_ms, abs=0.01)


def test_tool_rows_have_the_error_rate_of_calls_and_no_usage(cli, db):
    make_log(db, "tool_errors")
    make_log(db, sessions=["s2"])
    rows = cli("stats", db, "--by", "tool", "--by", "model", "--json").parse_json_lines()
    assert [(row["tool"], row["call_count"], row["error_rate"]) for row in rows] == [
        ("Read", 1, 1),
        ("add", 2, 0),
        ("boom", 1, 1),
        ("nonesuch", 1, 1),
    ]
    assert all(row["model"].startswith("claude-") for row in rows)
    assert not any({"cost_usd", "input_tokens", "cache_hit_rate"} & row.keys() for row in rows)
    assert "Cost" not in cli("stats", db, "--by", "tool").stdout


def test_mean_scores_use_only_the_current_scores_of_selected_turns(cli, db):
    first, second, third, _ = acreplay.replay(make_log(db, sessions=["s1", "s2"]))
    with EventLog(db) as log:
        for index, (turn, value) in enumerate(
            [(first, 0.0), (first, 1.0), (second, 0.5), (third, 0.0)]
        ):
            score = Score(
                evaluator="tone", session_id=turn.session_id, turn_id=turn.id, value=value
            )
            log.store_scores("tone", turn.session_id, {str(index): [score]})
        log.store_scores(
            "goal", "s1", {"goal": [Score(evaluator="goal", session_id="s1", value=1.0)]}
        )

    def get_scores(*options):
        return [row["scores"] for row in cli("stats", db, "--json", *options).parse_json_lines()]

    assert get_scores() == [{"goal": 1, "tone": 0.5}]
    assert get_scores("--by", "session_id") == [{"goal": 1, "tone": 0.75}, {"tone": 0}]
    assert get_scores("--session", "s2") == [{"tone": 0}]


def test_table_escapes_and_aligns_recorded_text(cli, tmp_path):
    for index, value in enumerate(["東京", "\x1b[2J", "x"]):
        write_labelled_log(tmp_path / f"{index}.db", "trio_client", {"tags": {"it's": value}})
    output = cli("stats", tmp_path, "--by", "it's").stdout
    assert "東京" in output
    assert "\x1b" not in output
    assert len({cell_len(line) for line in output.splitlines()}) == 1


def test_unknown_and_blank_keys_are_reported(cli, db):
    assert "user_id" in cli("stats", make_log(db), "--by", "user").stderr
    assert cli("stats", db, "--by", "").exit_code == 2


@pytest.mark.parametrize("key", ["user_id", "agent_version"])
def test_built_in_key_without_values_is_not_reported_as_invalid(cli, db, key):
    result = cli("stats", make_log(db), "--by", key)
    assert (result.exit_code, result.stdout.splitlines()[1].split()[0]) == (0, "(none)")
    assert result.stderr == (
        f"The selected turns were recorded with no {key}. "
        f"To record it, pass {key}= or set ACREPLAY_{key.upper()}.\n"
    )
    for command in ("stats", "replay"):
        result = cli(command, db, "--where", f"{key}=a")
        assert (result.exit_code, result.stderr) == (0, "No turn matches the filter.\n")
    result = cli("compare", f"{key}=a", f"{key}=b", "--in", db)
    assert (result.exit_code, result.stderr.count("has no turns")) == (0, 2)
