"""Read documents, and cut them into passages that the model can take whole."""

from pathlib import Path

PASSAGE_WORDS = 80
SUFFIXES = (".md", ".rst", ".txt")


def read_documents(folder):
    """The text files in the folder by their paths, or with no folder the topics of Python's `help()`."""
    if folder is None:
        from pydoc_data.topics import topics

        return topics
    files = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return {str(path.relative_to(folder)): path.read_text("utf-8", errors="replace") for path in files}


def passages(documents):
    """A paragraph that several documents share counts for the shortest, which is the most specific."""
    seen = set()
    for name, text in sorted(documents.items(), key=lambda document: len(document[1])):
        paragraphs = [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]
        words = [word for each in paragraphs if each not in seen for word in each.split() if word.strip("*=-+|")]
        seen.update(paragraphs)
        for start in range(0, len(words), PASSAGE_WORDS):
            yield {"document": name, "text": " ".join(words[start : start + PASSAGE_WORDS])}
