import threading

import pytest

from drydock.util.parallel import side_by_side


def test_jobs_meet_in_pairs_and_a_failure_cuts_no_other_short():
    pair, room, ended = threading.Barrier(2, timeout=30), threading.Semaphore(2), []

    def job():
        assert room.acquire(blocking=False), "a third ran at once"
        ended.append(pair.wait())
        room.release()

    assert side_by_side([lambda: 1, lambda: 2, lambda: 3], 2) == [1, 2, 3]
    with pytest.raises(IndexError):
        side_by_side([[].pop, job, job, job, job], 2)
    assert len(ended) == 4
