"""Starts and buries a child's isolated processes. The supervisor does it, so they inherit nothing that a task changed.

The child sends two sockets for each: one for the new process, and one on which it is told how that ended.
It writes to the second to have the process killed.
"""

import os
import socket
import threading
from contextlib import suppress

from flexiq_redis.worker.channel import await_any
from flexiq_redis.worker.process_group import describe_exit, start_python

_LOOK_SECONDS = 0.05


class Launcher:
    def __init__(self) -> None:
        self._requests, self.childs_end = socket.socketpair()
        self._closing = False
        self._tenders: list[threading.Thread] = []
        self._listener = threading.Thread(target=self._listen, name="flexiq-launcher", daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with suppress(OSError):
            while descriptors := socket.recv_fds(self._requests, 1, 2)[1]:
                tender = threading.Thread(target=self._tend, args=descriptors, name="flexiq-sandbox", daemon=True)
                tender.start()
                self._tenders = [*filter(threading.Thread.is_alive, self._tenders), tender]

    def _tend(self, channel: int, control: int) -> None:
        with socket.socket(fileno=control) as child, suppress(OSError):
            try:
                group = start_python("flexiq_redis.worker.sandbox", channel)
            except OSError as error:
                return child.sendall(f"could not be started ({error})".encode())
            finally:
                os.close(channel)
            while group.process.poll() is None and not self._closing and not await_any([control], _LOOK_SECONDS):
                pass
            # Programs that have left its group are spared only if all its jobs ended in good order.
            status = group.bury(None if group.process.poll() == 0 else group.started)
            child.sendall(describe_exit(status).encode())

    def close(self) -> None:
        """Returns once all the processes are gone."""
        self._closing = True
        self.childs_end.close()
        with suppress(OSError):
            self._requests.shutdown(socket.SHUT_RDWR)
        self._listener.join()
        for tender in self._tenders:
            tender.join()
        self._requests.close()
