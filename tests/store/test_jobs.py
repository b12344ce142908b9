import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from redloop.queue import jobs
from redloop.store import find
from redloop.store.tables import Job


def enqueue(store):
    with store.write() as session:
        session.add(job := Job(kind="plan", payload={}))
    return job.id


def row(store, job_id):
    with store.read() as session:
        return find(session, Job, job_id)


def outlive_leases(store):
    with store.write() as session:
        session.execute(update(Job).values(lease_until=0))
    jobs.reap(store)


def test_each_job_goes_to_one_worker(store):
    queued = [enqueue(store) for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        taken = pool.map(lambda name: [job.id for job in iter(lambda: jobs.claim(store, name), None)], "abcd")
    assert sorted(job_id for each in taken for job_id in each) == queued


def test_a_job_may_run_twice_and_one_result_counts(store):
    job_id = enqueue(store)
    frozen = jobs.claim(store, "frozen")
    jobs.reap(store)
    assert jobs.claim(store, "eager") is None
    outlive_leases(store)
    second = jobs.claim(store, "second")
    with pytest.raises(jobs.LeaseLost), jobs.finishing(store, frozen, {"by": "frozen"}):
        pass
    with jobs.finishing(store, second, {"by": "second"}):
        pass
    assert row(store, job_id).result == {"by": "second"}


def test_a_job_that_keeps_killing_its_worker_stops_with_the_reason(store):
    job_id = enqueue(store)
    while jobs.claim(store, "doomed"):
        outlive_leases(store)
    job = row(store, job_id)
    assert (job.state, job.attempts) == ("failed", jobs.MAX_ATTEMPTS)
    assert "doomed died or froze" in job.error


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_finishes_a_job_at_most_once(store, seed):
    generator = random.Random(seed)
    for _ in range(8):
        job_id, attempts, finished, ended = enqueue(store), [], 0, None
        for _ in range(25):
            event = generator.choices(["claim", "expire", "finish", "fail", "release", "cancel"], [8, 3, 3, 3, 2, 0.3])[
                0
            ]
            try:
                if event == "claim":
                    attempts += filter(None, [jobs.claim(store, "worker", Job.id == job_id)])
                elif event == "expire":
                    outlive_leases(store)
                elif event == "cancel":
                    with store.write() as session:
                        jobs.cancel(session, Job.id == job_id)
                elif event == "finish" and attempts:
                    with jobs.finishing(store, winner := generator.choice(attempts)):
                        finished += 1
                    assert winner is attempts[-1]
                elif event == "fail" and attempts:
                    jobs.fail(store, generator.choice(attempts), "crashed", retry=True)
                elif attempts:
                    jobs.release(store, generator.choice(attempts))
            except jobs.LeaseLost:
                pass
            job = row(store, job_id)
            assert ended in (None, job.state)
            assert finished == (job.state == "done")
            assert job.attempts <= jobs.MAX_ATTEMPTS
            ended = job.state if job.state in ("done", "failed", "cancelled") else None
