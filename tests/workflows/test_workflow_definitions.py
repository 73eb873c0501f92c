from pathlib import Path

import pytest

from flexiq_redis import InvalidRequest, NotFound, WrongState
from flexiq_redis.features.workflows.definition import parse

ORDER = (Path(__file__).parents[2] / "examples/order/order.yaml").read_text()
HEAD = "kind: Workflow\nname: w\nversion: 1.10\n"
STEP = '{run: "@actions/a", transitions: {success: flo.Completed}}'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  retry:", "  retyr:", "line 11, start.retyr: unknown key; did you mean 'retry'?"),
        ("approved: ship", "approved: shp", "line 26, steps.approval.transitions.approved: 'shp' is not a step"),
        ("approved: ship", "approved: refund", "line 29, steps.ship: this step is unreachable"),
        ("rejected: refund", "approved: refund", "line 27: the key 'approved' is also on line 26"),
        ('"@actions/ship"', "@actions/ship", "line 30, column 10: it is not valid YAML"),
        ('"@actions/ship"', "ship", 'steps.ship.run: it must be "@actions/NAME"'),
        ('"@actions/ship"', '"@actions/flexiq.collect"', "are built in"),
        ("$.steps.start.output", "$.steps.charge.output", "steps.refund.input_mapping: '$.steps.charge.output"),
        ("$.input.amount", "$.inputs.amount", "'$.inputs.amount' is not a reference"),
        ("max_attempts: 3", "max_attempts: 0", "start.retry.max_attempts: it must be a whole number from 1"),
        ("      timeout_ms: 86400000\n", "", "on_timeout: the wait has no timeout_ms"),
        ("rejected: refund", "timeout: ship", "the transition for 'timeout' leads elsewhere"),
        ("status: failed", "status: waiting", "terminals.Declined.status: 'waiting' is not a status"),
        ("kind: Workflow", "kind: Processing", "line 1, kind: 'Processing' is not"),
        ('version: "1"\n', "", "the key 'version' is missing"),
        ("name: order", "name: !!python/object/apply:os.getcwd []", "line 2: tags such as"),
        ("name: order", "name:\xa0order", "name:\\xa0order"),
        ("terminals:", "---\nterminals:", "a second document"),
    ],
)
def test_a_mistake_is_refused_with_its_place(old, new, message):
    assert old in ORDER
    with pytest.raises(InvalidRequest) as caught:
        parse(ORDER.replace(old, new))
    assert message in str(caught.value)


def laughs(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "is empty"),
        ("- a\n", "must be a mapping"),
        ("a: \x00", "not valid YAML"),
        ("a: \ud800", "not valid YAML"),
        ("#" * 300_000, "limit of 262,144 bytes"),
        ("[" * 200_000, "nest"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)), "nested more than 32"),
        (laughs(12), "aliases expanded"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 20}]", "aliases expanded"),
        ("a: &a x\nb: [" + "*a, " * 1001 + "]", "more than 1000 aliases"),
        ("a: &a [*a]", "no finished anchor"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_yaml_past_a_limit_is_refused(text, message):
    with pytest.raises(InvalidRequest, match=message):
        parse(text)


@pytest.mark.parametrize(
    "text", ["\ufeff" + ORDER, ORDER.replace("\n", "\r\n"), f"\n\n---\n{ORDER}\n---\n"], ids=["BOM", "CRLF", "markers"]
)
def test_files_as_people_save_them_read_alike(text):
    assert parse(text) == parse(ORDER)


def test_a_number_may_be_quoted():
    assert parse(ORDER.replace(": 500", ': "500"')) == parse(ORDER)


def test_words_and_versions_stay_as_written():
    workflow = parse(HEAD + "start: {wait_for_signal: {type: on}, transitions: {yes: no}}\nsteps: {no: " + STEP + "}")
    assert (workflow.version, workflow.steps["start"].target) == ("1.10", "on")
    assert workflow.steps["start"].transitions == {"yes": "no"}


def test_start_may_name_a_step_and_steps_may_share_parts():
    workflow = parse(
        HEAD + f"start: a\nsteps:\n  b: &base {STEP}\n  a:\n    <<: *base\n    transitions: {{success: b}}"
    )
    assert (workflow.start, workflow.steps["a"].target, workflow.steps["a"].transitions) == ("a", "a", {"success": "b"})


def test_a_mapping_may_be_json_in_a_string():
    step = STEP.replace("{run", """{input_mapping: '{"a": "$.input.a", "n": 1.5}', run""")
    assert parse(f"{HEAD}start: {step}").steps["start"].input_mapping == {"a": "$.input.a", "n": 1.5}


def test_a_stored_version_never_changes(queue):
    first = queue.workflows.create(ORDER)
    second = queue.workflows.create(ORDER.replace('version: "1"', "version: 2"))
    assert queue.workflows.create("# again\n" + ORDER) == first
    with pytest.raises(WrongState, match="give this one a new version"):
        queue.workflows.create(ORDER.replace("max_attempts: 3", "max_attempts: 4"))
    assert (queue.workflows.get("order"), queue.workflows.get("order", version="1")) == (second, first)
    assert queue.workflows.definitions()[0].versions == ("1", "2")
    with pytest.raises(NotFound, match="order version 3"):
        queue.workflows.start("order", version="3")
