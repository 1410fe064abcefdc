"""Serves the one HTML document behind every address of the page, and its static files."""

import functools
import hashlib
import html
from pathlib import Path

from fastapi import APIRouter, Response

from warmfleet.airflow.ui.urls import page_path
from warmfleet.model.errors import NotFoundError

router = APIRouter()

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_DOCUMENT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Warmfleet</title>
<link rel="icon" href="{static}/icon.svg">
{links}
<script type="module" src="{static}/main.js"></script>
</head>
<body><noscript>The Warmfleet page needs JavaScript.</noscript></body>
</html>
"""


@functools.cache
def _files() -> dict[str, bytes]:
    found = sorted(path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in found}


@functools.cache
def _files_digest() -> str:
    """Return the digest in every file's address, which lets a browser keep the files until an upgrade changes one."""
    return hashlib.sha256(repr(_files()).encode()).hexdigest()[:12]


@router.get("/")
@router.get("/run")
@router.get("/history")
@router.get("/usage")
@router.get("/jobs")
@router.get("/jobs/{job_id}")
@router.get("/fleets/{fleet_id}")
async def document() -> Response:
    static = html.escape(page_path(f"/static/{_files_digest()}"))
    relations = {".css": "stylesheet", ".js": "modulepreload"}
    links = [f'<link rel="{rel}" href="{static}/{name}">' for name in _files() if (rel := relations.get(_suffix(name)))]
    return Response(_DOCUMENT.format(static=static, links="\n".join(links)), media_type="text/html")


@router.get("/static/{edition}/{name:path}")
async def static_file(edition: str, name: str) -> Response:
    if name not in _files():
        raise NotFoundError("The page has no such file.")
    lifetime = "max-age=31536000, immutable" if edition == _files_digest() else "no-cache"
    return Response(_files()[name], media_type=_TYPES[_suffix(name)], headers={"cache-control": f"private, {lifetime}"})


def _suffix(name: str) -> str:
    return Path(name).suffix
