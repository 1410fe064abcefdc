"""A mistake in a spec that the DAG file holds fails the parse, unless a template or a task may yet mend it."""

import pytest
from airflow.sdk import DAG, task

from warmfleet.airflow import PoolJobOperator, PoolUpOperator, ServiceUpOperator, running_service, warm_pool
from warmfleet.model.errors import InvalidInputError

SERVICE = {"run": "serve", "service": {"ports": 8080}}


def echo(value=None):
    return value


def later():
    return task(echo)()


def job(**arguments):
    return PoolJobOperator(task_id="t", worker_pool="p", **{"run": "true", **arguments})


MISTAKES = {
    "a key": (lambda: warm_pool("p", {"pool": {"wokers": 2}}), r"task 'p_up', spec: pool.wokers: .*`workers`"),
    "the kind": (lambda: warm_pool("p", SERVICE), "spec of a service, but a pool is needed"),
    "a size": (lambda: warm_pool("p", workers=-1), "workers: cannot be negative"),
    "a range": (lambda: warm_pool("p", workers=(3, 2)), r"minimum \(3\) is above"),
    "no pair": (lambda: warm_pool("p", workers=(1, 2, 3)), "a pair such as"),
    "no port": (lambda: running_service("s", {"service": {}}), "has no port"),
    "resources": (lambda: job(job_resources={"cpu": 2}), "Did you mean `cpus`"),
    "an override": (lambda: job(spec_overrides={"timeout": "soon"}), "timeout: must be"),
    "a variable with no value": (lambda: job(spec={"envs": {"A": None}}), "has no value"),
    "beside a template": (lambda: job(run="echo {{ ds }}", job_resources={"cpus": "many"}), "cpus: must be"),
    "beside a task's value": (lambda: warm_pool("p", {"pool": {"wokers": 2}}, envs=later()), "wokers"),
    "the key of a template": (lambda: job(spec={"setpu": "echo {{ ds }}"}), "Did you mean `setup`"),
    "a mapped job": (lambda: PoolJobOperator.partial(task_id="t", spec={"setpu": ""}), "setpu"),
    "a mapped pool": (lambda: PoolUpOperator.partial(task_id="t", spec={"pool": {"wokers": 1}}), "wokers"),
    "a function": (lambda: task.warmfleet(echo, worker_pool="p", spec={"setpu": ""})(), "setpu"),
    "a mapped function": (lambda: task.warmfleet(echo, worker_pool="p", envs={"1": 1}).expand(value=[1]), "name"),
}
NOT_YET_KNOWN = {
    "a template": lambda: warm_pool("p", {"pool": {"workers": "{{ params.n }}"}}),
    "a statement": lambda: job(job_resources={"cpus": "{% if big %}8{% else %}1{% endif %}"}),
    "a task's value": lambda: warm_pool("p", workers=later()),
    "a task's pair": lambda: warm_pool("p", {"setup": "true"}, workers=(0, later())),
    "a whole spec": lambda: warm_pool("p", later()),
    "overrides": lambda: running_service("s", {"service": {}}, spec_overrides=later()),
    "a section of the overrides": lambda: running_service("s", {"service": {}}, spec_overrides={"service": later()}),
    "a port in resources": lambda: running_service("s", {"service": {}, "resources": {"ports": "{{ port }}"}}),
    "a variable's value": lambda: job(spec={"envs": {"A": None}}, envs=later()),
    "a connection": lambda: job(spec={"secrets": {"AIRFLOW_CONN_DB": None}}, connections=["db"]),
    "a filled-in variable": lambda: running_service("s", {"service": {"ports": "$P"}}, envs={"P": "{{ port }}"}),
    "mapped variables": lambda: PoolJobOperator.partial(task_id="t", spec={"envs": {"A": None}}).expand(envs=[{}]),
    "a mapped size": lambda: PoolUpOperator.partial(task_id="t", spec={"setup": "true"}).expand(workers=[1]),
    "a mapped port": lambda: ServiceUpOperator.partial(task_id="t", spec={"service": {}}).expand(spec_overrides=[{}]),
    "a file": lambda: warm_pool("p", "written/by/an/earlier/task.yaml"),
    "a folder": lambda: job(spec={"workdir": "made/by/an/earlier/task"}),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_fails_the_parse(case):
    add, message = MISTAKES[case]

    with DAG("d"), pytest.raises(InvalidInputError, match=message):
        add()


@pytest.mark.parametrize("case", NOT_YET_KNOWN)
def test_what_is_not_known_yet_is_left_to_the_task(case):
    with DAG("d") as dag:
        NOT_YET_KNOWN[case]()

    assert any(each.task_type.startswith(("Pool", "Service")) for each in dag.tasks)


def test_a_dag_may_have_marks_of_its_own_for_templates():
    with DAG("d", jinja_environment_kwargs={"variable_start_string": "<<", "variable_end_string": ">>"}):
        operator = job(job_resources={"cpus": "<< n >>"})
    operator.render_template_fields({"n": 2})

    assert operator.load_spec("job", resources=operator.job_resources).resources[0].cpus.count == 2
