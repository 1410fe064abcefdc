"""Fixed limits on what a caller may send. `docs/guarantees.md` lists them; the adjustable ones are settings."""

KIB, MIB, GIB = 1024, 1024**2, 1024**3

MAX_REQUEST_BYTES = 32 * MIB
MAX_RESULT_BYTES = MIB
MAX_JOBS_PER_REQUEST = 10_000
MAX_BATCH_ITEMS = 1_000_000
MAX_BATCH_BYTES = 256 * MIB
# Linux allows one environment variable 128 KiB, and an item travels in one.
MAX_ITEM_BYTES = 120 * KIB
MAX_LOG_PAGE_BYTES = MIB
MAX_REPLICAS = 10_000
MAX_WAIT_SECONDS = 60.0
