"""Describe the HTTP routes of a running controller and of the page in Airflow."""

import asyncio
import json
import re

from warmfleet.airflow.plugin import WarmfleetPlugin

# The OpenAPI document leaves these out. Only an agent or a balancer may post to an exchange, so a user's token gets 403
# there, where a path that does not exist gets 404.
_UNLISTED = ("GET /v1/openapi.json", "POST /v1/agent/exchange", "POST /v1/balancer/exchange")


def routes(controller):
    surface = dict(_describe(controller.request("GET", "/v1/openapi.json").json()))
    for route in _UNLISTED:
        surface[f"{route} gives a user"] = [str(controller.request(*route.split()).status_code)]
    for mounted in WarmfleetPlugin.fastapi_apps:
        surface.update(_describe(_application_behind(mounted["app"]).openapi(), prefix=mounted["url_prefix"]))
    return surface


def _application_behind(lazy_app):
    """The plugin builds its FastAPI application for the first request, and FastAPI puts itself in that scope."""
    scope = {"type": "http", "method": "GET", "path": "/nowhere", "query_string": b"", "headers": []}

    async def discard(message):
        pass

    asyncio.run(lazy_app(scope, None, discard))
    return scope["app"]


def _describe(document, prefix=""):
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            route = f"{method.upper()} {prefix}{re.sub(r'{[^}]*}', '{}', path)}"
            query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
            inputs = {f"?{each['name']}": each["required"] for each in query}
            for model in _models(operation.get("requestBody")):
                body = document["components"]["schemas"][model]
                inputs |= {name: name in body.get("required", ()) for name in body["properties"]}
            yield f"{route} ()", ["*", *(name if required else f"{name}=..." for name, required in inputs.items())]
            successes = {status: answer for status, answer in operation["responses"].items() if status.startswith("2")}
            # The fields of these models are recorded with the Python API.
            yield f"{route} answers", [*successes, *_models(successes)]


def _models(part):
    """Return the names of the models that a part of an OpenAPI document refers to."""
    return re.findall(r"#/components/schemas/([\w-]+)", json.dumps(part))
