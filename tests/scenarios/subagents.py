"""Scenarios for foreground, background, parallel and nested subagents."""

import anyio
from claude_agent_sdk import AgentDefinition

from acreplay.testing import ApiError, Reply, tool_use
from tests.scenarios.framework import (
    AGENT_TOOL,
    CLI_TEXT,
    ExpectedTurn,
    GatedReply,
    build_subagent_call,
    build_tool_use,
    register_scenario,
)

SUBAGENT_OPTIONS = {
    "tools": [AGENT_TOOL],
    "agents": {"helper": AgentDefinition(description="Helps.", prompt="You help.")},
}


def build_subagent_replies(number, delay=0.0):
    return [
        Reply("Adding.", build_tool_use("add", a=number, b=10), delay=delay),
        Reply(f"Child {number} done."),
    ]


def build_expected_subagent(number):
    return ExpectedTurn(
        f"Task {number}.", f"Child {number} done.", [("add", "succeeded", f"1{number}")]
    )


def assert_subagent_name_and_usage(turns):
    [_, subagent] = turns[0].agents()
    assert subagent.name == "helper"
    assert len(subagent.model_calls) == 2
    assert (subagent.usage.input_tokens, turns[0].usage.input_tokens) == (200, 400)


@register_scenario(
    {
        "Go?": [Reply(build_subagent_call("Task 1.", background=False)), Reply("Done.")],
        "Task 1.": build_subagent_replies(1),
    },
    ExpectedTurn(
        "Go?", "Done.", [(AGENT_TOOL, "succeeded", "Child 1 done.", build_expected_subagent(1))]
    ),
    assert_turns=assert_subagent_name_and_usage,
    supports_old_sdk=True,
    is_ordered=False,
)
async def foreground_subagent(app):
    await app.run_conversation("Go?", **SUBAGENT_OPTIONS)


@register_scenario(
    {
        "Go?": [
            Reply(
                build_subagent_call("Task 1.", background=False),
                build_subagent_call("Task 2.", background=False),
            ),
            Reply("Done."),
        ],
        "Task 1.": build_subagent_replies(1, delay=0.1),
        "Task 2.": build_subagent_replies(2, delay=0.1),
    },
    ExpectedTurn(
        "Go?",
        "Done.",
        [(AGENT_TOOL, "succeeded", "", build_expected_subagent(number)) for number in (1, 2)],
    ),
    is_ordered=False,
    supports_old_sdk=True,
)
async def parallel_subagents(app):
    await app.run_conversation("Go?", **SUBAGENT_OPTIONS)


@register_scenario(
    {
        "Go?": [Reply(build_subagent_call("Middle.", background=False)), Reply("Done.")],
        "Middle.": [Reply(build_subagent_call("Inner.", background=False)), Reply("Middle done.")],
        "Inner.": [Reply(build_subagent_call("Task 1.", background=False)), Reply("Inner done.")],
        "Task 1.": build_subagent_replies(1),
    },
    ExpectedTurn("Go?", "Done.", [("Agent", "succeeded", "", ExpectedTurn(
        "Middle.", "Middle done.", [("Agent", "succeeded", "", ExpectedTurn(
            "Inner.", "Inner done.", [("Agent", "succeeded", "", build_expected_subagent(1))]
        ))]
    ))]),
    is_ordered=False,
)  # fmt: skip
async def nested_subagents(app):
    await app.run_conversation("Go?", **SUBAGENT_OPTIONS)


BACKGROUND_SCRIPT = {
    "Go?": [
        Reply(build_subagent_call("Task 1.", background=True)),
        Reply("Launched."),
        Reply("All done."),
    ],
    "Task 1.": build_subagent_replies(1, delay=0.6),
}
EXPECTED_CONTINUED_TURN = ExpectedTurn(
    "Go?", "All done.", [("Agent", "succeeded", CLI_TEXT, build_expected_subagent(1))]
)


@register_scenario(BACKGROUND_SCRIPT, EXPECTED_CONTINUED_TURN)
async def background_subagent(app):
    await app.run_query("Go?", **SUBAGENT_OPTIONS)


@register_scenario(
    {
        # The CLI defers the first result only if the subagent has started by then.
        "Go?": [BACKGROUND_SCRIPT["Go?"][0], Reply("Launched.", delay=0.8), Reply("All done.")],
        "Task 1.": [
            GatedReply(tool_use("Bash", command="echo 11"), after_text="Launched.", delay=0.6),
            build_subagent_replies(1)[1],
        ],
    },
    ExpectedTurn("Go?", "All done.", [("Agent", "succeeded", CLI_TEXT, ExpectedTurn(
        "Task 1.", "Child 1 done.", [("Bash", "succeeded", "11")]
    ))]),
)  # fmt: skip
async def background_subagent_with_closed_stdin(app):
    """The CLI defers the first result, so both results arrive at the end of the session."""
    tools = ["Agent", "Bash"]
    await app.run_query(
        "Go?", mcp_servers={}, agents=SUBAGENT_OPTIONS["agents"], tools=tools, allowed_tools=tools
    )


@register_scenario(
    {
        "Go?": [
            Reply(
                build_subagent_call("Task 1.", background=True),
                build_subagent_call("Task 2.", background=True),
            ),
            Reply("Launched."),
            Reply("One is done."),
            Reply("All done."),
        ],
        "Task 1.": build_subagent_replies(1, delay=0.5),
        "Task 2.": build_subagent_replies(2, delay=1.4),
    },
    ExpectedTurn(
        "Go?",
        "All done.",
        [("Agent", "succeeded", CLI_TEXT, build_expected_subagent(number)) for number in (1, 2)],
    ),
    is_ordered=False,
)
async def two_background_subagents(app):
    await app.run_query("Go?", **SUBAGENT_OPTIONS)


def assert_usage_and_cost_per_turn(turns):
    assert [(turn.usage.input_tokens, turn.cost_usd) for turn in turns] == [
        (5400, 0.0177),
        (100, 0.0006),
    ]


@register_scenario(
    {
        "Go?": BACKGROUND_SCRIPT["Go?"][:2],
        "Task 1.": [
            Reply(build_tool_use("add", a=1, b=10), input_tokens=5000, delay=0.4),
            Reply("Child 1 done.", delay=1.4),
        ],
        "Meanwhile?": [Reply("Still here.", delay=0.9), Reply("All done.")],
    },
    EXPECTED_CONTINUED_TURN,
    ExpectedTurn("Meanwhile?", "Still here."),
    assert_turns=assert_usage_and_cost_per_turn,
)
async def background_subagent_outlives_next_prompt(app):
    async with app.create_client(**SUBAGENT_OPTIONS) as client:
        await app.send_prompt(client, "Go?")
        await client.query("Meanwhile?")
        await app.receive_messages(client.receive_messages(), result_count=2)


@register_scenario(
    {
        "Go?": [
            BACKGROUND_SCRIPT["Go?"][0],
            Reply(build_tool_use("wait", seconds=1.2)),
            Reply("All done."),
        ],
        "Task 1.": build_subagent_replies(1, delay=0.3),
    },
    ExpectedTurn("Go?", "All done.", [*EXPECTED_CONTINUED_TURN.tools, ("wait", "succeeded", "")]),
)
async def background_report_taken_mid_turn(app):
    await app.run_conversation("Go?", **SUBAGENT_OPTIONS)


@register_scenario(
    BACKGROUND_SCRIPT | {"Task 1.": [Reply(build_tool_use("wait", seconds=20), delay=0.4)]},
    ExpectedTurn("Go?", "All done.", [("Agent", "succeeded", CLI_TEXT, ExpectedTurn(
        "Task 1.", "stopped", [("wait", "cancelled", "")], outcome="interrupted"
    ))]),
)  # fmt: skip
async def background_subagent_stopped(app):
    async with app.create_client(**SUBAGENT_OPTIONS) as client:
        await app.send_prompt(client, "Go?")
        await app.wait_tool_started.wait()
        await anyio.sleep(0.1)
        await client.stop_task(
            next(
                message.task_id for message in app.observed_messages if hasattr(message, "task_id")
            )
        )
        await app.receive_messages(client.receive_response())


@register_scenario(
    {
        "Go?": [Reply(build_subagent_call("Task 1.", background=False)), Reply("It failed.")],
        "Task 1.": [ApiError(403, "No access.", "permission_error")],
    },
    ExpectedTurn("Go?", "It failed.", [
        ("Agent", "failed", "No access.", ExpectedTurn("Task 1.", "No access.", outcome="failed"))
    ]),
    is_ordered=False,
)  # fmt: skip
async def subagent_api_error(app):
    await app.run_conversation("Go?", **SUBAGENT_OPTIONS)


def build_resume_script(home_directory):
    return {
        "Go?": [Reply(build_subagent_call("Task 1.", background=False)), Reply("Done.")],
        "Task 1.": build_subagent_replies(1),
        "More?": [],
        "Task 2.": build_subagent_replies(2, delay=0.5),
    }


@register_scenario(
    build_resume_script,
    ExpectedTurn("Go?", "Done.", [("Agent", "succeeded", "", build_expected_subagent(1))]),
    ExpectedTurn(
        "More?", "All done.", [("SendMessage", "succeeded", "", build_expected_subagent(2))]
    ),
    is_ordered=False,
)
async def resumed_subagent(app):
    async with app.create_client(
        **SUBAGENT_OPTIONS | {"tools": ["Agent", "SendMessage"]}
    ) as client:
        await app.send_prompt(client, "Go?")
        agent_id = next(
            message.task_id for message in app.observed_messages if hasattr(message, "task_id")
        )
        send_message_call = tool_use("SendMessage", to=agent_id, message="Task 2.", summary="More")
        app.model.script["More?"] += [Reply(send_message_call), Reply("Sent."), Reply("All done.")]
        await client.query("More?")
        await app.receive_messages(client.receive_messages(), result_count=2)


@register_scenario(
    {
        "Go?": [
            Reply(tool_use("Bash", command="sleep 0.6", run_in_background=True)),
            Reply("Started."),
            Reply("It ended."),
        ]
    },
    ExpectedTurn("Go?", "Started.", [("Bash", "succeeded", CLI_TEXT)]),
    ExpectedTurn(
        "<task-notification>",
        "It ended.",
        attributes={"origin": "task-notification"},
        is_exact_prompt=False,
    ),
)
async def run_that_the_cli_starts(app):
    async with app.create_client(tools=["Bash"], allowed_tools=["Bash"]) as client:
        await client.query("Go?")
        await app.receive_messages(client.receive_messages(), result_count=2)
