"""The rules as data: each one fires, and a wrong one is refused."""

import pytest

from drydock.diagnose import diagnose_text
from drydock.diagnose.rules import Knowledge, LogFile, Rule, knowledge
from drydock.errors import InputError
from drydock.util.files import load_data, parse

GOOD = {"id": "a", "match": ["boom"], "cause": "It broke.", "fix": "Mend it.", "example": "boom"}


@pytest.mark.parametrize("rule", knowledge().rules, ids=lambda rule: rule.id)
def test_each_rule_wins_on_its_example(rule):
    finding = diagnose_text(f"{rule.example}\n" * max(rule.repeats, 1))[0]
    assert finding.id == rule.id
    assert "..." not in (finding.cause + finding.fix).replace("tcp://...", "")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"match": ["(?<=a)b"]}, "not an RE2 pattern"),
        ({"match": ["a*"]}, "must match some text"),
        ({"match": ["^boom"]}, "wherever in a line"),
        ({"match": []}, "either `match` or `shape`"),
        ({"fix": "Install {module}."}, "needs a group"),
        ({"likely": True}, "likely"),
        ({"when": {"version": "about 3"}}, "when.version"),
        ({"mach": ["boom"]}, "Did you mean match"),
    ],
)
def test_a_wrong_rule_is_refused(change, problem):
    with pytest.raises(InputError, match=problem):
        parse(Rule, GOOD | change, "rules.toml")


@pytest.mark.parametrize(("second", "problem"), [({}, "Two rules"), ({"id": "b", "explained_by": ["c"]}, "no rule")])
def test_rules_must_agree_on_names(second, problem):
    with pytest.raises(InputError, match=problem):
        Knowledge([Rule(**GOOD), Rule(**GOOD | second)], load_data(LogFile, "logs.toml"))
