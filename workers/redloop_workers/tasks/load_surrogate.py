"""Loads a new surrogate once, so that a bad one is found before a campaign uses it."""

from redloop_workers.attempt import Attempt
from redloop_workers.surrogates import load_surrogate


def run(attempt: Attempt) -> None:
    attempt.log(f"loaded {load_surrogate(attempt.store, attempt.job.surrogate_id or 0).name}")
    with attempt.finishing():
        pass
