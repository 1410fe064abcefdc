"""`cache` follows the versions that requirements have been resolved to."""

from tests.environments.steps import start_pool, version_of
from warmfleet.model.requests import Cache


def submit(client, pool, package, **spec):
    job = client.submit({"run": f'{version_of(package)} > "$WARMFLEET_RESULT"', **spec}, pool=pool, cache=Cache())
    return client.wait(job, timeout=90)


def test_a_new_pool_reuses_a_result_until_it_resolves_to_other_versions(client, index, package):
    def on_a_new_pool():
        return submit(client, start_pool(client, requirements=[package], requirements_max_age=0), package)

    first = on_a_new_pool()
    assert on_a_new_pool().cached_from == first.id

    index.publish(package, "2.0")
    assert (first.result, on_a_new_pool().result) == (1.0, 2.0)


def test_a_job_whose_requirements_are_due_to_be_resolved_again_is_not_reused(client, index, package):
    pool = start_pool(client)
    first = submit(client, pool, package, requirements=[package])
    assert submit(client, pool, package, requirements=[package]).cached_from == first.id

    index.publish(package, "2.0")
    assert submit(client, pool, package, requirements=[package], requirements_max_age=0).result == 2.0
