import json

import pytest

from drydock.serving.run_probe import read_checks


@pytest.mark.parametrize(("lost", "statuses"), [(True, ["fail", "skip", "skip"]), (False, ["fail", "fail", "skip"])])
def test_a_container_that_ends_with_its_server_fails_no_further_check(lost, statuses):
    said = [{"plan": ["a", "b", "c"]}, {"name": "a", "status": "fail", "detail": "", "found": {"server_lost": lost}}]
    stdout = "\n".join(json.dumps({"drydock": line}) for line in said)
    assert [check.status for check in read_checks("live", stdout, "", "").checks] == statuses
