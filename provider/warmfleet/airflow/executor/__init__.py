"""The Warmfleet executor, which runs any Airflow task as a job on a pool.

executor.py         what the scheduler calls; it never waits for the controller
tickets.py          a workload on its way through the executor
sender.py           the thread that submits and cancels jobs
watcher.py          the thread that follows them to their end
controller.py       the client that the threads share
jobs.py             a workload as a job: its priority, its resources and its secret
bundles.py          the DAG code that goes with it
environment.py      the options, plugins and local settings that go with it
local_variables.py  the scheduler's variables, for workers on its own machine
uploads.py          their files, sent again only when they have changed
pools.py            the pool of each queue
task_logs.py        a task's log, read from its jobs
log_view.py         that log in Airflow's log view
"""
