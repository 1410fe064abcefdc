import json

from warmfleet.model.requests import Batch, BatchResults

# As people write it: over several lines, and with what could be taken for the end of an answer.
AWKWARD = '{\r\n "result": "}]}, \\"é\\" %s \\u2028",\n "big": 123456789012345678901234567890\n}\n'


def test_a_result_reads_the_same_on_every_route(client, controller, make_pool):
    pool, expected = make_pool(), json.loads(AWKWARD)
    spec = {"run": 'printf %s "$TEXT" > $WARMFLEET_RESULT', "envs": {"TEXT": AWKWARD}}
    job = client.wait(client.submit(spec, pool=pool, key=pool), timeout=60)
    answers = [job, client.job(job), client.cancel(job), client.poll_job(job, after=0), *client.wait_all([job])]
    assert [each.result for each in (*answers, client.submit(spec, pool=pool, key=pool))] == [expected] * 6
    assert controller.request("POST", f"/v1/jobs/{job.id}/watch").json()["result"] == expected

    batch = client.wait(client.submit(spec, pool=pool, batch=Batch(items=client.upload_items([1, 2]))), timeout=60)
    echo = {"run": 'printf %s "$WARMFLEET_ITEM" > $WARMFLEET_RESULT'}
    chunked = client.submit(echo, pool=pool, batch=Batch(items=BatchResults(job_id=batch.id), chunk_size=2))
    for each in (batch, client.wait(chunked, timeout=60)):
        assert [item.result for item in client.results(each)] == [expected] * 2
