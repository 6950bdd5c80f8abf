"""A small operator for Databases, with four bugs that only a fault brings out.

With --fixed it has none. Each place that reads FIXED is one bug and its correction.
"""

from __future__ import annotations

import os
import sys
import time

from api import BROKEN, Api, ApiError

FIXED = "--fixed" in sys.argv
DATABASES = "/apis/example.com/v1/databases"
FINALIZER = "example.com/volume"

api = Api()


class Database:
    def __init__(self, value: dict) -> None:
        self.value = value
        self.metadata = value["metadata"]
        self.name: str = self.metadata["name"]
        self.users: list[str] = value.get("spec", {}).get("users", [])
        self.finalizers: list[str] = self.metadata.get("finalizers", [])
        self.is_deleting = "deletionTimestamp" in self.metadata
        namespace = self.metadata["namespace"]
        self.path = f"/apis/example.com/v1/namespaces/{namespace}/databases/{self.name}"
        self.core = f"/api/v1/namespaces/{namespace}"

    def children(self, plural: str, role: str) -> list[str]:
        selector = f"database%3D{self.name},role%3D{role}"
        found = api.send("GET", f"{self.core}/{plural}?labelSelector={selector}") or {}
        return [item["metadata"]["name"] for item in found["items"]]

    def create(self, plural: str, role: str, name: dict, content: dict, is_owned: bool = True) -> None:
        owner = {"apiVersion": "example.com/v1", "kind": "Database", "name": self.name, "uid": self.metadata["uid"]}
        labels = {"database": self.name, "role": role}
        metadata = {**name, "labels": labels, "ownerReferences": [owner] if is_owned else []}
        api.send("POST", f"{self.core}/{plural}", {"metadata": metadata, **content}, allow=409)

    def delete(self, plural: str, name: str) -> None:
        api.send("DELETE", f"{self.core}/{plural}/{name}", allow=404)

    def set_finalizers(self, finalizers: list[str]) -> None:
        patch = {"metadata": {"finalizers": finalizers, "resourceVersion": self.metadata["resourceVersion"]}}
        api.send("PATCH", self.path, patch, allow=404)


def password() -> dict:
    return {"stringData": {"password": os.urandom(8).hex()}}


def provide_settings(db: Database) -> None:
    is_new = not db.children("secrets", "admin")
    if is_new:
        db.create("secrets", "admin", {"name": f"{db.name}-admin"}, password())
    # Bug 1: takes the Secret as proof of the ConfigMap. A crash between the two leaves it out for good.
    needs_settings = not db.children("configmaps", "settings") if FIXED else is_new
    if needs_settings:
        db.create("configmaps", "settings", {"name": f"{db.name}-settings"}, {"data": {"port": "5432"}})


def provide_server(db: Database) -> None:
    if not db.children("pods", "server"):
        # Bug 2: the request is repeated if its reply is lost, and a generated name makes a second server.
        name = {"name": f"{db.name}-server"} if FIXED else {"generateName": f"{db.name}-server-"}
        db.create("pods", "server", name, {"spec": {"containers": [{"name": "server", "image": "postgres"}]}})


def provide_volume(db: Database) -> None:
    if not db.children("persistentvolumeclaims", "data"):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        db.create("persistentvolumeclaims", "data", {"name": f"{db.name}-data"}, {"spec": spec}, is_owned=False)


def provide_users(db: Database, before: Database | None) -> None:
    present = set(db.children("secrets", "user"))
    wanted = {f"{db.name}-user-{user}" for user in db.users}
    # Bug 3: learns who has left from the event. A watch that expires loses it, and the user keeps the password.
    former = present if FIXED else {f"{db.name}-user-{user}" for user in (before.users if before else [])}
    for name in sorted(former - wanted):
        db.delete("secrets", name)
    for name in sorted(wanted - present):
        db.create("secrets", "user", {"name": name}, password())


def reconcile(db: Database, before: Database | None = None) -> None:
    # Bug 4: believes the cache about a deletion. It may be that of an earlier Database of the same name.
    if FIXED or not db.is_deleting:
        live = api.send("GET", db.path, allow=404)
        if live is None:
            return
        db = Database(live)
    if db.is_deleting:
        if FINALIZER in db.finalizers:
            db.delete("persistentvolumeclaims", f"{db.name}-data")
            db.set_finalizers([name for name in db.finalizers if name != FINALIZER])
        return
    if FINALIZER not in db.finalizers:
        db.set_finalizers([*db.finalizers, FINALIZER])
    provide_settings(db)
    provide_server(db)
    provide_volume(db)
    provide_users(db, before)
    status = {"observedGeneration": db.metadata["generation"]}
    if db.value.get("status") != status:
        api.send("PATCH", f"{db.path}/status", {"status": status})


def handle(db: Database, before: Database | None = None) -> None:
    try:
        reconcile(db, before)
    except ApiError as error:
        print(f"{db.name}: {error}; the next resync tries again", flush=True)


def list_and_watch() -> None:
    # Version 0 lets the apiserver answer from its cache, as client-go's informers do.
    listed = api.send("GET", f"{DATABASES}?resourceVersion=0") or {}
    cache = {db.path: db for db in map(Database, listed["items"])}
    for db in cache.values():
        handle(db)
    for change, value in api.watch(DATABASES, listed["metadata"]["resourceVersion"]):
        db = Database(value)
        before = cache.pop(db.path, None)
        if change != "DELETED":
            cache[db.path] = db
            handle(db, before)


def main() -> None:
    while True:
        try:
            list_and_watch()
        except (ApiError, ValueError, *BROKEN) as error:
            print(f"listing again: {error}", flush=True)
            time.sleep(1)


if __name__ == "__main__":
    main()
