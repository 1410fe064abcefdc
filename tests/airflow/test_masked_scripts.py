"""A secret that only Airflow knows stays out of what is shown of a job."""

from airflow.sdk.log import mask_secret

from warmfleet.airflow import PoolJobOperator


def test_the_job_gets_a_value_that_airflow_masks_and_its_definition_does_not_show_it(run, client, pool):
    mask_secret("314159265358")  # as Airflow does when a template reads a connection

    run(PoolJobOperator(task_id="job", worker_pool=pool, run="echo 314159265358 > $WARMFLEET_RESULT"))

    (job,) = client.jobs(pool).jobs
    assert client.job(job).result == 314159265358
    assert client.job_definition(job).run == "echo *** > $WARMFLEET_RESULT"
