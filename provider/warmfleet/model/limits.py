"""Fixed limits on what a caller may send. The manual lists them. Limits that can be adjusted are settings."""

KIB, MIB, GIB = 1024, 1024**2, 1024**3

MAX_REQUEST_BYTES = 32 * MIB
MAX_RESULT_BYTES = MIB
MAX_CODE_BYTES = 4 * MIB  # of the source and constants that one function or loader takes from its DAG file
MAX_MODULES_BYTES = 64 * MIB  # of the modules and data files that travel with one call
MAX_JOBS_PER_REQUEST = 10_000
MAX_BATCH_ITEMS = 1_000_000
MAX_BATCH_BYTES = 256 * MIB
# Linux allows one environment variable 128 KiB, and an item travels in one.
MAX_ITEM_BYTES = 120 * KIB
MAX_LOG_PAGE_BYTES = MIB
MAX_REPLICAS = 10_000
MAX_ALTERNATIVES = 1000  # of resources, in one spec
MAX_QUANTITY = 10**9  # of seconds, CPUs, GiB and the like
MAX_WAIT_SECONDS = 60.0
MAX_IDS_PER_QUERY = 100
