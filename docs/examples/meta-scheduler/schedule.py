#!/usr/bin/env python3
"""Asks several pools for bids on each job, takes the best, and follows the jobs to their ends.

    schedule.py pools.json jobs.json

pools.json is a list of {"url": ..., "token": ...}, and jobs.json a list of the API's job requests.
"""

import json
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Document = dict[str, Any]


class RefusedError(Exception):
    """The agent said no, so nothing was done."""


@dataclass
class Pool:
    url: str
    token: str

    def read(self, path: str, body: Document | None = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(f"{self.url}/v1/{path}", data, headers)
        try:
            with urllib.request.urlopen(request, timeout=90) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as refusal:
            raise RefusedError(json.load(refusal)["error"]) from refusal

    def call(self, path: str, body: Document | None = None) -> Document:
        return dict(json.loads(self.read(path, body)))


def say(job: Document, message: str) -> None:
    print(f"{job.get('name') or 'a job'}: {message}", file=sys.stderr)


def bids_on(job: Document, pools: list[Pool]) -> Iterator[tuple[Pool, Document]]:
    for pool in pools:
        try:
            answers = pool.call("bids", job)
        except (OSError, RefusedError) as error:
            say(job, f"{pool.url} gave no bids: {error}")
            continue
        yield from ((pool, bid) for bid in answers["bids"])


def merit(offer: tuple[Pool, Document]) -> tuple[float, float, float]:
    """The best odds, then the earliest finish, then the most room."""
    _, bid = offer
    finish = bid["finish_p90"] or float("inf")
    return round(bid["confidence"] or 0, 2), -finish, bid["unsubscribed"]


def place(job: Document, pools: list[Pool]) -> tuple[Pool, Document] | None:
    # A bid reserves nothing, so the next is tried when one no longer stands.
    for pool, bid in sorted(bids_on(job, pools), key=merit, reverse=True):
        try:
            taken = pool.call("jobs", job | {"node": bid["node_id"]})
        except RefusedError as error:
            say(job, f"{bid['node']} withdrew its bid: {error}")
            continue
        say(job, f"placed on {bid['node']}, with confidence {bid['confidence']}")
        return pool, taken
    say(job, "no node bids")
    return None


def follow(pool: Pool, job: Document) -> bool:
    """Prints the job's output once it has ended, and says whether it succeeded."""
    path = f"jobs/{job['id']}"
    while job["ended_at"] is None:
        job = pool.call(f"{path}?wait=60&state={job['state']}")
        say(job, job["state"])
    sys.stdout.buffer.write(pool.read(f"{path}/logs/stdout"))
    pool.read(f"{path}/collected", {})
    return bool(job["state"] == "succeeded")


def main() -> int:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    listed, jobs = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
    pools = [Pool(**pool) for pool in listed]
    placed = [place(job, pools) for job in jobs]
    successes = [placement is not None and follow(*placement) for placement in placed]
    return 0 if all(successes) else 1


if __name__ == "__main__":
    sys.exit(main())
