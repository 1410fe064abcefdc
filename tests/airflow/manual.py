"""The DAGs and specs of the manual, each of which names its file in its first line."""

from tests.docs.pages import manual_pages

EXAMPLES = {
    path.removeprefix("dags/"): text
    for page in manual_pages()
    for path, text in page.files().items()
    if path.startswith("dags/")
}


def write_documented_dags(folder):
    for name, text in EXAMPLES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
