"""Usage: index_shard.py SHARD SHARDS. Indexes that share of ./corpus, or else of Python's standard library."""

import json
import os
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

from words import words

NOT_LIBRARY = {"site-packages", "dist-packages", "test", "idle_test"}


def find_files():
    if Path("corpus").exists():
        root = Path("corpus").resolve()
        return root, [path for path in root.rglob("*") if path.is_file() and ".git" not in path.relative_to(root).parts]
    root = Path(sysconfig.get_path("stdlib"))
    return root, [path for path in root.rglob("*.py") if NOT_LIBRARY.isdisjoint(path.relative_to(root).parts)]


def main(shard, shards):
    root, files = find_files()
    lengths, postings = {}, defaultdict(dict)
    for path in sorted(files)[shard::shards]:
        content = path.read_bytes()
        if b"\0" in content:
            continue
        name, counts = str(path.relative_to(root)), Counter(words(content.decode(errors="replace")))
        lengths[name] = sum(counts.values())
        for word, count in counts.items():
            postings[word][name] = count
    index = {"lengths": lengths, "postings": postings}
    Path(os.environ["WARMFLEET_OUTPUTS"], "index.json").write_text(json.dumps(index))
    Path(os.environ["WARMFLEET_RESULT"]).write_text(json.dumps({"documents": len(lengths), "words": len(postings)}))
    print(f"Shard {shard + 1} of {shards}: {len(lengths)} documents, {len(postings)} distinct words")


main(*map(int, sys.argv[1:]))
