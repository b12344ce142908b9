"""redloop's lock-and-ram, through the same oracle as the others."""

import time

import torch

from peers.oracle import Oracle
from redloop_models.strategies import History, Plan, State, run_locally
from redloop_models.strategies.interface import Progress, unwatched
from redloop_models.strategies.lock_and_ram import LockAndRam


def lock_and_ram(oracle: Oracle) -> dict[str, float]:
    """With its default settings. Returns how long the slowest round took."""
    image = torch.arange(len(oracle.images))

    class Watched(LockAndRam):
        def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
            nonlocal image
            plan = super().plan(history, state, slots, progress)
            image = plan.image
            return plan

    campaign = run_locally(
        Watched(), lambda candidates: oracle(image, candidates), oracle.images, oracle.labels, rounds=oracle.rounds
    )
    clocks = torch.tensor([(time.perf_counter(), time.process_time()) for _ in campaign], dtype=torch.float64)
    elapsed, processor = clocks.diff(dim=0).amax(0).tolist()
    return {"slowest_round_seconds": round(elapsed, 1), "slowest_round_processor_seconds": round(processor, 1)}
