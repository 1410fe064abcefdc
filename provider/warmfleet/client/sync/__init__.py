"""The synchronous `Client`, which can do all that the API offers."""
