"""HTTP and WebSockets to a test's server, with no proxy or redirect in between."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from websockets.sync.client import connect


def strictly(text):
    """Parse JSON as JavaScript does: NaN is refused, and every number is a float."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse, parse_int=float)


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def content(self):
        assert self.status == 200, self.body
        return self.body

    @property
    def json(self):
        return strictly(self.content)

    def refusal(self, status):
        assert (self.status, self.headers["Content-Type"]) == (status, "application/json"), (
            self.body
        )
        return json.loads(self.body)["error"]


class Client:
    def __init__(self, url, token=None, tls=None):
        self.address = urlsplit(url).netloc
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls

    @contextmanager
    def opened(self, method, path, body=None, headers=None):
        """Return the response, with its body still to be read."""
        kind = http.client.HTTPSConnection if self._tls else http.client.HTTPConnection
        options = {"context": self._tls} if self._tls else {}
        with closing(kind(self.address, timeout=30, **options)) as connection:
            connection.request(method, _quoted(path), body, self._headers | (headers or {}))
            with connection.getresponse() as response:
                yield response

    def request(self, *arguments, **options):
        with self.opened(*arguments, **options) as response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path, **headers):
        return self.request("GET", path, headers=_spelt(headers))

    def post(self, path, body=b"", **headers):
        return self.send("POST", path, body, **headers)

    def send(self, method, path, body=b"", **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request(method, path, data, _spelt(headers))

    def socket(self, path, **options):
        address = f"ws://{self.address}{_quoted(path)}"
        return connect(address, additional_headers=self._headers, proxy=None, **options)


def _quoted(path):
    return quote(path, safe="/?&=%+*:")


def _spelt(headers):
    return {name.replace("_", "-"): value for name, value in headers.items()}
