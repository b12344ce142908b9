"""Servers on loopback that take one picture a request. They share no code with the product."""

import base64
import datetime
import email
import io
import ipaddress
import json
import select
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image

from support.target import logits_of

NAMES = ["cat", "dog", "fox", "owl"]


@dataclass
class Heard:
    method: str
    target: str
    headers: email.message.Message
    body: bytes
    port: int  # the caller's

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query)

    @property
    def parts(self):
        form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + self.body)
        return {part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()}

    @property
    def picture(self):
        """Its file, wherever the request has it."""
        if self.headers.get_content_maintype() == "multipart":
            return next(part for part in self.parts.values() if part.get_filename()).get_payload(decode=True)
        if self.headers.get_content_type() == "application/json":
            return base64.b64decode(max(self.body.split(b'"'), key=len).rpartition(b",")[2], validate=True)
        return self.body


def decoded(file):
    return np.asarray(Image.open(io.BytesIO(file))).transpose(2, 0, 1) / 255


def probabilities(file):
    odds = np.exp(logits_of(decoded(file)[None])[0])
    return odds / odds.sum()


def top_three(heard):
    ranked = sorted(zip(probabilities(heard.picture).round(6).tolist(), NAMES, strict=True), reverse=True)
    return {"predictions": [{"label": name, "confidence": score} for score, name in ranked[:3]]}


class Endpoint:
    """Keeps connections alive. `answer` maps what was heard to a body, or to a status, a body and headers."""

    def __init__(self, answer=top_three, tls=None):
        self.heard, self.answer = [], answer
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                endpoint.heard.append(
                    heard := Heard(self.command, self.path, self.headers, body, self.client_address[1])
                )
                reply = endpoint.answer(heard)
                status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **(headers[0] if headers else {})}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_PUT = do_GET = do_POST

            def do_CONNECT(self):
                """As a proxy, for servers on loopback alone."""
                endpoint.heard.append(Heard(self.command, self.path, self.headers, b"", self.client_address[1]))
                self.close_connection = True
                with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    other = {far: self.connection, self.connection: far}
                    while data := (end := select.select(list(other), [], [])[0][0]).recv(2**16):
                        other[end].sendall(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class SocketServer:
    """Gives each connection to the next of `scripts`, and closes it when that returns."""

    def __init__(self, *scripts):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.closed = threading.Semaphore(0)
        threading.Thread(target=self._serve, args=[scripts], daemon=True).start()

    def _serve(self, scripts):
        for script in scripts:
            with suppress(OSError), self._listener.accept()[0] as connection:
                script(connection)
            self.closed.release()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.close()


def read_request(connection, *, body=True):
    with connection.makefile("rb", buffering=0) as stream:
        stream.readline()
        headers = email.message_from_bytes(b"".join(iter(stream.readline, b"\r\n")))
    return connection.recv(int(headers["Content-Length"]), socket.MSG_WAITALL) if body else None


def response(status=200, body=b"[]", extra=""):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{extra}\r\n".encode() + body


def self_signed(name):
    """A certificate for 127.0.0.1 and its key, as PEM."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, today - day, today + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate, pem = builder.add_extension(address, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()


def mutual_tls(folder):
    """A server's context that wants a client's certificate, and the settings that satisfy it."""
    server, client = self_signed("server"), self_signed("client")
    (folder / "server.pem").write_text("".join(server))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=client[0])
    context.load_cert_chain(folder / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context, {"ca_cert": server[0], "client_cert": client[0], "client_key": client[1]}
