"""Tiny packages, and an index that serves them from this machine."""

import base64
import contextlib
import functools
import ssl
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def build_wheel(folder, name, version, requires=(), body="", script=None):
    """Write a wheel of one module, which has a `VERSION`, and of a command of the same name that prints it.

    `body` is added to the module, and `script` replaces the command.
    """
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n{body}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script is None:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{name} = {name}:main\n"
    else:
        files[f"{name}-{version}.data/scripts/{name}"] = script
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for inner, text in files.items():
            member = zipfile.ZipInfo(inner)
            member.external_attr = 0o100755 << 16
            wheel.writestr(member, text, zipfile.ZIP_DEFLATED)
    return path


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        index = self.server.index
        index.requests.append(self.path)
        expected = index.password and "Basic " + base64.b64encode(f"user:{index.password}".encode()).decode()
        if expected and self.headers["Authorization"] != expected:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            self.end_headers()
            return None
        index.on_request(self.path)
        # As a proxy, it is asked for a whole URL.
        self.path = "/" + self.path.split("/", 3)[3] if "://" in self.path else self.path
        return super().send_head()

    def handle(self):
        with contextlib.suppress(OSError):  # a test may kill the client
            super().handle()

    def log_message(self, *_):
        pass


class Index:
    """A package index on loopback. With a password, its user is `user`. `tls` is a certificate's and a key's path."""

    def __init__(self, folder, password=None, tls=None):
        self.folder, self.password = folder, password
        self.requests = []
        self.on_request = lambda path: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
        self._server.index = self
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, version, requires=(), **content):
        return build_wheel(self.folder / name, name, version, requires, **content)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def only_from(index):
    """Return the variables with which a controller's workers use this index, and none that the machine has set."""
    unset = ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CACHE_DIR")
    return {**dict.fromkeys(unset, ""), "PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": index.url}
