"""Reaching into a server's worker processes."""

import psutil

from redloop.client import AttributionTraining
from support.driving import wait_for
from support.pictures import write_data_set


def process_of(worker_name):
    return psutil.Process(int(worker_name.split("-")[-2]))


def start_a_long_training(api, folder):
    write_data_set(folder / "generated")
    images = api.upload_file(folder / "generated")
    return api.start_job(AttributionTraining(images=images.id, backbone="scratch", epochs=1000))


def hold_up_a_training(api, folder):
    """A job that stays in hand, at no cost, as long as its lease lasts. Returns it and its suspended process."""
    job = start_a_long_training(api, folder)
    process = process_of(wait_for(lambda: api.job(job.id).worker, pause=0.1))
    wait_for(lambda: "attempt 1" in api.job(job.id).log, pause=0.01)
    process.suspend()  # just after a heartbeat, so it holds no lock
    return job, process
