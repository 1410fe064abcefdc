"""The asynchronous `AsyncClient`, which reads, waits and cancels."""
