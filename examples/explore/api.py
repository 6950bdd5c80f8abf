"""A Kubernetes client of the standard library alone, for a kubeconfig that has a token."""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import ssl
import time
from collections.abc import Iterator

TIMEOUT = 90
# No answer came, so the request may or may not have been carried out.
BROKEN = (OSError, http.client.HTTPException)


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


class Api:
    def __init__(self) -> None:
        with open(os.environ["KUBECONFIG"], encoding="utf-8") as file:
            fields = dict(re.findall(r"([\w-]+): +['\"]?([^\s'\"]+)", file.read()))
        authority = base64.b64decode(fields["certificate-authority-data"]).decode()
        self.tls = ssl.create_default_context(cadata=authority)
        self.host = fields["server"].removeprefix("https://")
        self.headers = {"Authorization": f"Bearer {fields['token']}"}
        self.connection = self.connect()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.host, context=self.tls, timeout=TIMEOUT)

    def send(self, method: str, path: str, body: dict | None = None, allow: int = 0) -> dict | None:
        """Repeats the request until it is answered. The status code `allow` gives None."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        while True:
            try:
                self.connection.request(method, path, data, {**self.headers, "Content-Type": kind})
                reply = self.connection.getresponse()
                text = reply.read().decode()
                break
            except BROKEN as error:
                print(f"{method} {path}: {error!r}; trying again", flush=True)
                self.connection.close()
                time.sleep(0.5)
        if reply.status == allow:
            return None
        if reply.status >= 400:
            raise ApiError(reply.status, text.strip())
        return json.loads(text)

    def watch(self, path: str, version: str) -> Iterator[tuple[str, dict]]:
        """Events after `version`, for a minute."""
        connection = self.connect()
        try:
            query = f"watch=true&timeoutSeconds=60&resourceVersion={version}"
            connection.request("GET", f"{path}?{query}", headers=self.headers)
            for event in map(json.loads, connection.getresponse()):
                if event.get("type", "ERROR") == "ERROR":
                    status = event.get("object", event)
                    raise ApiError(status["code"], status["message"])
                yield event["type"], event["object"]
        finally:
            connection.close()
