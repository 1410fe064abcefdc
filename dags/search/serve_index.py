"""Answers GET /search?q=WORDS from the shards in ./shards, ranked by BM25."""

import json
import math
import os
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from words import words

K1, B = 1.2, 0.75

lengths, postings = {}, defaultdict(dict)
for folder in Path("shards").iterdir():
    shard = json.loads((folder / "index.json").read_text())
    lengths.update(shard["lengths"])
    for word, counts in shard["postings"].items():
        postings[word].update(counts)
mean_length = sum(lengths.values()) / max(len(lengths), 1)


def sample_query():
    """A query that has hits in any corpus: a word that a few documents use a lot."""
    few = max(1, len(lengths) // 20)
    long_words = (word for word, counts in postings.items() if len(word) > 5 and len(counts) <= few)
    return max(long_words, key=lambda word: sum(postings[word].values()), default=next(iter(postings), ""))


def search(query):
    scores = Counter()
    for word in set(words(query)):
        counts = postings.get(word, {})
        rarity = math.log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
        for path, count in counts.items():
            scores[path] += rarity * count * (K1 + 1) / (count + K1 * (1 - B + B * lengths[path] / mean_length))
    hits = [{"path": path, "score": round(score, 2)} for path, score in scores.most_common(5)]
    return {"query": query, "documents": len(lengths), "hits": hits}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/health":
            self.reply({"documents": len(lengths)})
        elif url.path == "/search":
            self.reply(search(parse_qs(url.query).get("q", [""])[0] or sample_query()))
        else:
            self.send_error(404)

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


# The replica's own address: loopback on one machine, the pod's or VM's elsewhere.
address = os.environ["WARMFLEET_NODE_IPS"], int(os.environ["WARMFLEET_PORT"])
ThreadingHTTPServer(address, Handler).serve_forever()
