"""`python -m tests.golden.record` adds the server's answers to the cases that have none yet."""

import json

import tokendraw

from tests.golden.answers import TABLE, ask, recorded_answers
from tests.golden.cases import CASES
from tests.support.server import Server


def record():
    recorded = recorded_answers()
    with Server() as server, tokendraw.Client(server.address) as client:
        new = [(name, ask(client, case)) for name, case in CASES.items() if name not in recorded]
    with TABLE.open("a") as table:
        table.writelines(json.dumps(entry) + "\n" for entry in new)
    print(f"recorded {len(new)} answers")


if __name__ == "__main__":
    record()
