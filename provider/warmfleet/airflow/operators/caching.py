"""The `cache` argument of the job operators."""

from datetime import timedelta

from warmfleet.model.errors import InvalidInputError
from warmfleet.model.identity import Work
from warmfleet.model.requests import Cache

CacheArgument = bool | float | timedelta | None
_LONGEST_AGE_SECONDS = 1e9


def check_cache(cache: CacheArgument) -> CacheArgument:
    """Return the argument, or raise if it is neither a flag nor a duration."""
    if cache is not None and not isinstance(cache, bool):
        _max_age(cache)
    return cache


def cache_for(cache: CacheArgument, work: Work, retries: int | None) -> Cache | None:
    """Return what this try of a task asks of the cache."""
    if cache is None or cache is False:
        return None
    # The generation is Airflow's `max_tries`, which starts as `retries`. A clear adds the tries that have been made.
    return Cache(max_age=None if cache is True else _max_age(cache), refresh=work.generation > (retries or 0))


def _max_age(cache: object) -> float:
    seconds = cache.total_seconds() if isinstance(cache, timedelta) else cache
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InvalidInputError(
            f"`cache` is {cache!r}. Give True, or the greatest age of a result as a positive timedelta or in seconds."
        )
    return min(seconds, _LONGEST_AGE_SECONDS)
