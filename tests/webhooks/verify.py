"""Reads webhook requests as JSON on standard input, and prints what Pusher's Python SDK makes of each."""

import json
import sys

import pusher

job = json.load(sys.stdin)
client = pusher.Pusher(app_id=job["id"], key=job["key"], secret=job["secret"], host="127.0.0.1", ssl=False)
results = [
    client.validate_webhook(
        key=request["headers"]["x-pusher-key"],
        signature=request["headers"]["x-pusher-signature"],
        body=request["body"],
    )
    for request in job["requests"]
]
json.dump(results, sys.stdout)
