import asyncio
import threading
import time

from drydock.build.indexes.conda import PatientLoop


def test_no_thread_of_the_solver_is_still_in_python_when_a_solve_has_ended():
    left = []

    class SlowToLeave(PatientLoop):
        def _write_to_self(self):
            super()._write_to_self()
            time.sleep(0.05)
            left.append(True)

    async def solve():
        loop = asyncio.get_running_loop()
        threading.Thread(target=loop.call_soon_threadsafe, args=[(done := loop.create_future()).set_result, 1]).start()
        await done

    with asyncio.Runner(loop_factory=SlowToLeave) as runner:
        runner.run(solve())
    assert left
