"""Callers that wait for results, from the moment their job or flow is accepted."""

import asyncio
import threading
from concurrent.futures import wait

from flexiq_redis import RedisUnavailable


class Waiters:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._waits = []

    def expect(self, handle, wanted):
        self._waits.append((handle, wanted, asyncio.run_coroutine_threadsafe(_result(handle, wanted), self._loop)))

    def answers(self, patience):
        """Each handle, the result that it should give, and what it gave or raised."""
        wait([future for *_, future in self._waits], patience)
        return [(*asked, future.result() if future.done() else "no answer") for *asked, future in self._waits]

    def close(self):
        asyncio.run_coroutine_threadsafe(_cancel_others(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _result(handle, wanted):
    while True:
        try:
            got = await handle.aresult()
            return wanted if got == wanted else got  # a long run would fill its memory with copies
        except RedisUnavailable:
            await asyncio.sleep(0.1)
        except Exception as error:
            return error


async def _cancel_others():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
