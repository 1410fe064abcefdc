from warmfleet.airflow.logs.batch_progress import BatchProgressLog, summary_line
from warmfleet.model.views import BatchProgress, Job

START = 1000.0


def view(succeeded, status="RUNNING", ended_at=None, **counts):
    progress = BatchProgress(**{"total": 10_000, "failed": 0, "running": 2, "succeeded": succeeded, **counts})
    times = {"submitted_at": START, "started_at": START, "ended_at": ended_at}
    return Job(id=7, controller_id="c", kind="batch", status=status, batch=progress, revision=1, **times)


def lines_for(moments):
    lines, now = [], START
    log = BatchProgressLog(lines.append, lambda: now)
    for seconds, job in moments:
        now = START + seconds
        log(job)
    return lines


def test_a_line_has_the_counts_the_rate_and_the_time_left():
    assert lines_for([(0, view(0)), (10, view(990, failed=10))]) == [
        "Batch 7: 0 of 10,000 items succeeded, 0 failed, 2 running.",
        "Batch 7: 990 of 10,000 items succeeded, 10 failed, 2 running; 100 items a second, about 90 s left.",
    ]


def test_what_an_earlier_try_did_is_no_part_of_the_rate():
    (line,) = lines_for([(60, view(9006, resumed=9000))])
    assert line.endswith("(9,000 in an earlier try), 0 failed, 2 running; 6.0 items a minute, about 2.8 h left.")
    assert summary_line(view(10_000, "SUCCEEDED", START + 500, resumed=9000)).endswith("2.0 items a second for 8 min.")


def test_an_hour_of_changes_makes_few_lines_and_the_rate_follows_a_pool_that_grew():
    lines = lines_for((second, view(second + 3 * max(second - 1800, 0))) for second in range(3600))

    assert 60 <= len(lines) <= 100
    assert "4.0 items a second" in lines[-1]


def test_a_failure_is_named_at_once_and_only_once():
    failed = view(1, failed=1, first_failed_jobs=(9,))
    lines = lines_for([(0, view(0)), (1, failed), (2, failed)])
    assert lines[1:] == ["An item has failed. For its output, run: warmfleet jobs logs 9"]


def test_a_batch_that_waits_says_why():
    waiting = view(0, "PENDING").model_copy(update={"reason": "No worker is ready."})
    assert lines_for([(0, waiting)]) == ["Job 7 is PENDING: No worker is ready."]
