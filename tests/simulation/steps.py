"""Single acts of a user, for a world without random faults."""

from tests.simulation.users import script
from warmfleet.model.requests import ApplyFleet, NewJob, SubmitJobs
from warmfleet.spec import load_spec


def apply(world, spec, name="fleet", **options):
    request = ApplyFleet(name=name, spec=load_spec(spec), request_id=str(world.time.now), **options)
    return world.ask(lambda controller: controller.applier.apply(request)).fleet


def send(world, job, **fields):
    request = SubmitJobs(jobs=(job,), **{"pool": "fleet", "request_id": str(world.time.now), **fields})
    return world.ask(lambda controller: controller.submission.submit(request))[0]


def submit(world, pool="fleet", seconds=1000, **spec):
    """Return the job once it runs."""
    job = send(world, NewJob(spec=load_spec({"run": script(str(world.time.now), seconds), **spec})), pool=pool)
    world.run_until(lambda: job.status == "RUNNING", 60)
    return job


def machines(world):
    return list(world.cloud.machines.values())


def failing(error):
    async def fail(*_):
        raise error

    return fail
