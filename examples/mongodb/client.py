"""An ordinary MongoDB client, which knows nothing of clusters. Its one seed is the pod $SEED.

usage: client.py write | read | members | step-down | initiate POD... | add POD | remove POD
"""

import itertools
import os
import sys
import time
from typing import Any

from pymongo import MongoClient, WriteConcern
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

# With no cluster domain, the names resolve in every cluster through the pod's search path.
SERVICE = f"mongo.{os.environ['NAMESPACE']}.svc"
SEED = f"{os.environ.get('SEED', 'mongo-0')}.{SERVICE}"

client: MongoClient[Any] = MongoClient(SEED, replicaSet="rs0", serverSelectionTimeoutMS=10_000)
numbers = client.example.get_collection(
    "numbers",
    write_concern=WriteConcern("majority", wtimeout=10_000),
    read_concern=ReadConcern("majority"),
)


def write() -> None:
    for number in itertools.count():
        try:
            numbers.insert_one({"_id": number})
            primary, _ = client.primary or ("unknown", 0)
            print(f"acknowledged {number} by {primary.partition('.')[0]}", flush=True)
        except PyMongoError as error:
            print(f"failed {number}: {error}", flush=True)
        time.sleep(0.1)


def host(pod: str) -> str:
    return f"{pod}.{SERVICE}:27017"


def member(pod: str) -> dict[str, Any]:
    return {"_id": int(pod.rpartition("-")[2]), "host": host(pod)}


def reconfigure(pod: str, is_member: bool) -> None:
    config = client.admin.command("replSetGetConfig")["config"]
    others = [m for m in config["members"] if m["host"] != host(pod)]
    config["members"] = [*others, member(pod)] if is_member else others
    config["version"] += 1
    client.admin.command("replSetReconfig", config)


match sys.argv[1:]:
    case ["write"]:
        write()
    case ["read"]:
        print(*(document["_id"] for document in numbers.find()), sep="\n")
    case ["members"]:
        for status in client.admin.command("replSetGetStatus")["members"]:
            print(status["name"].partition(".")[0], status["stateStr"])
    case ["step-down"]:
        client.admin.command("replSetStepDown", 15)
    case ["initiate", first, *rest]:
        config = {"_id": "rs0", "members": [member(pod) for pod in [first, *rest]]}
        MongoClient(host(first), directConnection=True).admin.command("replSetInitiate", config)
    case ["add", pod]:
        reconfigure(pod, is_member=True)
    case ["remove", pod]:
        reconfigure(pod, is_member=False)
    case _:
        sys.exit(__doc__)
