"""The DAGs and specs of the manual, each of which names its file in its first line."""

from tests.docs.pages import ROOT, Page, manual_pages

PAGES = [Page(ROOT / "README.md"), *manual_pages()]
EXAMPLES = {
    path.removeprefix("dags/"): text
    for page in PAGES
    for path, text in page.files().items()
    if path.startswith("dags/")
}
# These would start by themselves, so they run only in the Airflow of their own test.
SCHEDULED = ("nightly_scores",)


def write_documented_dags(folder):
    for name, text in EXAMPLES.items():
        if name.removesuffix(".py") in SCHEDULED:
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
