"""Postgres, Redis and an S3 server, each started on loopback for the tests alone."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from support.driving import wait_for


def missing(reason):
    """Skips the test, except in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(*names, also_in=()):
    path = os.pathsep.join([*map(str, also_in), os.environ["PATH"]])
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return found
    return missing(f"{names[0]} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self):
        self._control = program("pg_ctl", also_in=sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder, self.port = tempfile.mkdtemp(), free_port()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-o", "--username=redloop --auth=trust --encoding=UTF8 --no-sync")
        self.start()

    def _run(self, *arguments):
        command = [self._control, "--silent", "--pgdata", f"{self._folder}/data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder)

    def start(self):
        self._run("start", "--log", f"{self._folder}/log", "-o", f"-F -h 127.0.0.1 -p {self.port} -k {self._folder}")

    def stop(self):
        self._run("stop", "--mode", "immediate")

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, like="template1"):
        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://redloop@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return f"{server}/{name}"


class Daemon:
    def __init__(self, command, port, folder):
        self._command, self.port, self._folder = command, port, folder
        self.start()

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(lambda: self._process.poll() is not None or listening(self.port))
        assert self._process.poll() is None, (self._folder / "log").read_text()

    def stop(self):
        self._process.kill()
        self._process.wait()


def start_redis(folder):
    port = free_port()
    command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return Daemon(command, port, folder)


def start_s3(folder):
    """Returns the server, and the variables by which a client reaches it."""
    parts = ("master", "volume", "filer", "s3")
    ports = {f"-{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    credentials = {"accessKey": "tests", "secretKey": uuid.uuid4().hex}
    identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [program("weed"), "server", "-ip=127.0.0.1", f"-dir={folder}", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", *(f"{flag}={port}" for flag, port in ports.items())]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": credentials["accessKey"],
        "AWS_SECRET_ACCESS_KEY": credentials["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return Daemon(command, ports["-s3.port"], folder), variables
