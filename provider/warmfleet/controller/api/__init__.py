"""The HTTP API, which `docs/reference/http-api.md` describes."""
