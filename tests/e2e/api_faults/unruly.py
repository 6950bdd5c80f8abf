"""Gives each Database a ConfigMap of a random name, and counts in it for ever. Neither is a bug.

Its bugs: a finalizer stays if the ConfigMap is gone already, and an AlreadyExists starts a hot loop.
"""

import os
import time

from api import Api

MAPS = "/api/v1/namespaces/default/configmaps"
DATABASE = "/apis/example.com/v1/namespaces/default/databases/shop"

api = Api()
while True:
    db = api.send("GET", DATABASE, allow=404)
    maps = api.send("GET", f"{MAPS}?labelSelector=unruly")["items"]
    if db and "deletionTimestamp" in db["metadata"]:
        if maps:
            api.send("DELETE", f"{MAPS}/{maps[0]['metadata']['name']}", allow=404)
            api.send("PATCH", DATABASE, {"metadata": {"finalizers": []}}, allow=404)
    elif db and maps:
        count = int(maps[0]["data"]["count"]) + 1
        api.send("PATCH", f"{MAPS}/{maps[0]['metadata']['name']}", {"data": {"count": str(count)}})
    elif db:
        api.send("PATCH", DATABASE, {"metadata": {"finalizers": ["example.com/unruly"]}})
        new = {"metadata": {"name": os.urandom(4).hex(), "labels": {"unruly": "yes"}}, "data": {"count": "0"}}
        while api.send("POST", MAPS, new, allow=409) is None:
            pass
    time.sleep(10)
