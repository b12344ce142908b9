import subprocess
import sys
from pathlib import Path

from redloop.api import make_app
from redloop.outbox import servers
from redloop.outbox.transport import Reply, Transport
from redloop.resources import tokens
from redloop.schemas.service import NewToken
from redloop.settings import Settings
from redloop.store import Store
from redloop_workers.model_server import serving
from support.driving import drive, start_campaign

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_api_keeps_to_its_schema(postgres, mock, monkeypatch, tmp_path):
    """On Postgres, the stricter of the two about numbers and text."""
    store = Store(Settings(database_url=postgres.new_database()))
    drive(store, start_campaign(store, mock))
    # The generated targets have arbitrary addresses. None may be looked up or called, for a token or metadata either.
    monkeypatch.setattr(Transport, "exchange", lambda *_, **__: Reply(connected=False, error="not in this test"))
    monkeypatch.setattr(servers, "_addresses", lambda url: [])
    token = tokens.issue(store, NewToken(name="fuzzer", role="admin")).token

    with serving(make_app(store)) as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--checks", CHECKS]
        command += ["--header", f"Authorization: Bearer {token}", "--phases", "examples,coverage,fuzzing"]
        command += ["--max-examples", "10", "--seed", "1", "--suppress-health-check", "all"]
        # Deletions come last, so that the other routes find something; nor may it revoke its own token.
        for part in (["--exclude-method", "DELETE"], ["--include-method", "DELETE", "--exclude-path-regex", "tokens"]):
            assert subprocess.run([*command, *part], cwd=tmp_path).returncode == 0
