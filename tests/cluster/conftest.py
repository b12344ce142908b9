import pytest
import s3fs

from support.servers import start_redis, start_s3


@pytest.fixture
def redis_server(tmp_path):
    server = start_redis(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    server, variables = start_s3(tmp_path_factory.mktemp("s3"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    s3fs.S3FileSystem().mkdir("redloop")
    yield "s3://redloop/blobs"
    server.stop()


@pytest.fixture
def started():
    """Call it on a process to have it killed after the test."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        process.kill()
