"""Answers GET /search?q=QUESTION with the documents whose passages, in ./shards, are nearest in meaning."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy
import pyarrow
from encoder import Encoder
from pyarrow import feather

HITS = 5

model = Encoder()
index = pyarrow.concat_tables(feather.read_table(shard) for shard in sorted(Path("shards").iterdir()))
passages, vectors = index.select(["document", "text"]).to_pylist(), numpy.stack(index["vector"].to_numpy())


def search(question):
    scores, hits = vectors @ model.encode(question), {}
    for row in numpy.argsort(-scores):
        hits.setdefault(passages[row]["document"], {**passages[row], "score": round(float(scores[row]), 3)})
        if len(hits) == HITS:
            break
    return list(hits.values())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        question = parse_qs(url.query).get("q", [""])[0]
        if url.path == "/health":
            self.reply({"passages": len(passages)})
        elif url.path == "/search" and question:
            self.reply({"hits": search(question)})
        else:
            self.send_error(404, "Try /search?q=QUESTION")

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer((os.environ["WARMFLEET_NODE_IPS"], int(os.environ["WARMFLEET_PORT"])), Handler).serve_forever()
