"""One user in a browser."""

from urllib.parse import urlsplit

PATIENCE_MS = 180_000


def expect(subject):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    return expect(subject)


class Visitor:
    """`view` is the Warmfleet page, whether it stands alone or in Airflow's frame. `page` is the browser's tab."""

    def __init__(self, browser, airflow, user, **options):
        self.airflow = airflow
        self.faults = []
        self.context = browser.new_context(viewport={"width": 1500, "height": 1000}, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        if user:
            cookie = {"name": "_token", "value": airflow.token(user), "domain": "127.0.0.1", "path": "/"}
            self.context.add_cookies([cookie])
        self.page = self.context.new_page()
        self.page.on("pageerror", self._note_error)
        self.page.on("console", self._note_message)
        self.page.on("dialog", lambda dialog: self.faults.append(f"a script opened a dialog: {dialog.message}"))
        self.page.on("request", self._note_request)

    def open(self, path):
        self.page.goto(self.airflow.url + path)
        self.view = self.page if path.startswith("/warmfleet") else self.page.frame_locator("iframe")
        return self

    def close(self):
        self.context.close()

    def link(self, name):
        return self.view.get_by_role("link", name=name, exact=True)

    def button(self, name):
        return self.view.get_by_role("button", name=name, exact=True)

    def rows(self, table):
        return self.view.get_by_role("table", name=table, exact=True).locator("tbody")

    def region(self, name):
        return self.view.get_by_role("region", name=name, exact=True)

    @property
    def main(self):
        return self.view.locator("main")

    @property
    def dialog(self):
        return self.view.get_by_role("dialog")

    @property
    def answer(self):
        return self.view.get_by_role("complementary", name="Answer")

    @property
    def log(self):
        return self.view.get_by_role("group", name="Log", exact=True)

    def confirm(self, verb):
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def _note_error(self, error):
        if "/warmfleet/static/" in (error.stack or ""):
            self.faults.append(error.stack)

    def _note_message(self, message):
        ours = "/warmfleet/" in message.location["url"]
        if ours and message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_request(self, request):
        address = urlsplit(request.url)
        if address.scheme.startswith("http") and address.netloc != urlsplit(self.airflow.url).netloc:
            self.faults.append(f"a request to {request.url}")
