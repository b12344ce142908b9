"""`redloop serve` and `redloop worker` as real processes."""

import os
import signal
import subprocess
from contextlib import suppress

import httpx

from redloop.client import Client
from support.driving import REDLOOP, environment, wait_for
from support.servers import free_port

ADMIN_TOKEN = "the-tests-own-admin-token"


class Process:
    """In a process group of its own, so that a signal reaches Celery's children too."""

    def __init__(self, arguments, variables):
        self.popen = subprocess.Popen([*REDLOOP, *map(str, arguments)], env=variables, start_new_session=True)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()


class Server(Process):
    def __init__(self, home, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(["serve", "--port", port], environment(home, **{"admin_token": ADMIN_TOKEN} | settings))

    def ready(self):
        assert self.popen.poll() is None, "the server has exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz").is_success

    def client(self, token=ADMIN_TOKEN):
        wait_for(self.ready, pause=0.2)
        return Client(self.url, token)
