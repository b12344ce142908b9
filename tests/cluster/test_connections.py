"""The database, the broker and the blob store, as an admin sets them up, and as they fail."""

import gc
import io
import resource
import sqlite3
import subprocess
from urllib.parse import quote

import pytest
import s3fs
from kombu.exceptions import OperationalError
from sqlalchemy import text

from redloop.errors import BadInput
from redloop.queue.broker import Dispatcher
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.blobs import Blobs
from support.servers import Daemon, free_port, program


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(tmp_path):
    blobs, limits = Blobs(str(tmp_path / "blobs")), resource.getrlimit(resource.RLIMIT_FSIZE)
    blobs.write("folder/key", io.BytesIO(b"whole"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            blobs.write("folder/key", io.BytesIO(bytes(2**25)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in (tmp_path / "blobs/folder").iterdir()] == [b"whole"]


class BreaksAtItsEnd(io.BytesIO):
    def read(self, size=-1):
        if not (content := super().read(size)):
            raise OSError("the source broke")
        return content


def test_a_failed_write_to_s3_commits_nothing(bucket):
    blobs = Blobs(bucket)
    blobs.write("old", io.BytesIO(b"whole"))
    for key, size in (("old", 100), ("new", 100), ("in-parts", 9 * 2**20)):
        with pytest.raises(OSError, match="the source broke"):
            blobs.write(key, BreaksAtItsEnd(bytes(size)))
    gc.collect()
    files = s3fs.S3FileSystem(use_listings_cache=False)
    assert files.find(bucket) == ["redloop/blobs/old"]
    assert (blobs.get("old"), blobs.part("old", 1, 3), blobs.part("old", 3, 2**20)) == (b"whole", b"ho", b"le")
    assert not files.list_multipart_uploads("redloop")


def test_an_old_sqlite_is_refused_with_the_mend(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(BadInput, match=r"needs 3\.35 or later"):
        Store(Settings())


def test_the_options_of_a_postgres_address_hold_beside_ours(postgres):
    options = quote("-c statement_timeout=70s")
    store = Store(Settings(database_url=f"{postgres.new_database()}?options={options}&connect_timeout=9"))
    with store.engine.connect() as connection:
        assert connection.scalar(text("SHOW statement_timeout")) == "70s"
        assert connection.scalar(text("SHOW idle_in_transaction_session_timeout")) == "15s"
        assert connection.connection.driver_connection.info.get_parameters()["connect_timeout"] == "9"
    store.engine.dispose()


def test_a_brokers_certificate_and_name_are_checked(tmp_path):
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate -subj /CN=redis"
    )
    command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    flags = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file certificate --tls-key-file key"
    server = Daemon(
        [program("redis-server", "valkey-server"), *flags.split(), "--tls-auth-clients", "no"], port, tmp_path
    )

    def connect(host, query=""):
        Dispatcher(Store(Settings(broker_url=f"rediss://{host}:{port}/0{query}"))).check()

    trusted = f"?ssl_ca_certs={tmp_path}/certificate"
    try:
        connect("127.0.0.1", trusted)
        for host, query in (("127.0.0.1", ""), ("localhost", trusted)):
            with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
                connect(host, query)
    finally:
        server.stop()
