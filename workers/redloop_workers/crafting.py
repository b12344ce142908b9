"""A round's jobs. `plan` learns from the replies and crafts too, unless sharing the slots out as `craft` jobs pays."""

import math
from itertools import pairwise

import numpy as np
import torch
from safetensors.torch import load, save
from sqlalchemy import func, or_, select
from torch import Tensor

from redloop.queue import jobs
from redloop.reports.examples import originals
from redloop.rounds import rounds
from redloop.schemas import states
from redloop.store import Store, find
from redloop.store.tables import Campaign, Job, Round, Worker
from redloop_models.strategies import History, Phase, Plan, State, Strategy, craft_query, plan_query
from redloop_models.strategies.interface import STATE_VERSION
from redloop_models.strategies.label_search import LabelSearch
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.lock_and_ram import LockAndRam
from redloop_workers.attempt import Attempt
from redloop_workers.history import load_history
from redloop_workers.inputs import load_surrogate

_PLAN_FIELDS = ("image", "phase", "epsilon", "kappa")
_FEWEST_SLOTS_A_PART = 8


def plan(attempt: Attempt) -> None:
    store, number = attempt.store, attempt.job.payload["round"]
    campaign, history, strategy = _load(attempt)
    slots = min(campaign.target.spec.batch_size, campaign.images)
    share = 0.2 if strategy.splits else 0.7
    state = _previous_state(store, campaign, number, history)
    planned = plan_query(strategy, history, state, slots, lambda done: attempt.progress(share * done))
    attempt.log(f"planned {len(planned.image)} slots from {len(history.image)} answers")
    if not len(planned.image):
        with attempt.finishing() as session:
            locked = find(session, Campaign, campaign.id)
            rounds.discard_unsent(session, locked)
            locked.exhausted = True
        return

    plan_blob = store.blobs.put(_plan_folder(campaign, number), _plan_bytes(planned, history))
    parts = _parts(store, campaign, int(history.answered[planned.image].sum())) if strategy.splits else 1
    if parts == 1:
        candidates = craft_query(
            strategy, history, planned, progress=lambda done: attempt.progress(share + (1 - share) * done)
        )
        _offer(attempt, campaign, planned, plan_blob, candidates.numpy())
        return
    attempt.log(f"shared them among {parts} workers")
    with attempt.finishing() as session:
        find(session, Round, attempt.job.round_id or 0).compute_seconds = attempt.seconds
        for start, stop in pairwise(len(planned.image) * part // parts for part in range(parts + 1)):
            session.add(_follower(attempt, "craft", plan=plan_blob, start=start, stop=stop))


def craft(attempt: Attempt) -> None:
    store, payload = attempt.store, attempt.job.payload
    campaign, history, strategy = _load(attempt)
    part = slice(payload["start"], payload["stop"])
    candidates = craft_query(strategy, history, _read_plan(store, payload["plan"]), part, attempt.progress)
    blob = store.blobs.put_array(_plan_folder(campaign, payload["round"]), candidates.numpy())
    attempt.log(f"crafted slots {part.start} to {part.stop - 1}")
    with attempt.finishing({"blob": blob, "seconds": attempt.seconds}) as session:
        siblings = session.scalars(select(Job).filter_by(round_id=attempt.job.round_id, kind="craft").order_by(Job.id))
        results = [sibling.result for sibling in siblings]
        if all(results):
            session.add(_follower(attempt, "assemble", plan=payload["plan"], parts=results))


def assemble(attempt: Attempt) -> None:
    store, payload = attempt.store, attempt.job.payload
    candidates = np.concatenate([store.blobs.array(part["blob"]) for part in payload["parts"]])
    waited = max(part["seconds"] for part in payload["parts"])
    _offer(attempt, _campaign(attempt), _read_plan(store, payload["plan"]), payload["plan"], candidates, waited)


def _campaign(attempt: Attempt) -> Campaign:
    with attempt.store.read() as session:
        campaign = find(session, Campaign, attempt.job.campaign_id or 0)
        session.refresh(campaign, ["target"])
        return campaign


def _load(attempt: Attempt) -> tuple[Campaign, History, Strategy]:
    campaign = _campaign(attempt)
    history = load_history(attempt.store, campaign, before_round=attempt.job.payload["round"])
    options = campaign.options
    kind = LockAndRam if options.strategy == "lock-and-ram" else LabelSearch if history.labels_only else Learned
    members = [load_surrogate(attempt.store, surrogate_id) for surrogate_id in campaign.surrogate_ids]
    return campaign, history, kind(surrogates=members, effort=options.effort, seed=options.seed)


def _parts(store: Store, campaign: Campaign, slots: int) -> int:
    able = or_(Worker.only_campaign.is_(None), Worker.only_campaign == campaign.id)
    with store.read() as session:
        workers = session.execute(select(func.count()).where(jobs.alive(store), able)).scalar_one()
    return max(1, min(workers, slots // _FEWEST_SLOTS_A_PART))


def _follower(attempt: Attempt, kind: str, **payload: object) -> Job:
    job = attempt.job
    payload["round"] = job.payload["round"]
    return Job(kind=kind, payload=payload, campaign_id=job.campaign_id, round_id=job.round_id)


def _offer(
    attempt: Attempt, campaign: Campaign, planned: Plan, plan_blob: str, candidates: np.ndarray, waited: float = 0
) -> None:
    store, positions = attempt.store, planned.image.tolist()
    pairs = zip(candidates, originals(store, campaign, positions), strict=True)
    offer = rounds.Offer(
        positions=positions,
        l2=[float(np.linalg.norm(candidate.astype(np.float64) - original)) for candidate, original in pairs],
        phases=[states.Phase[Phase(phase).name] for phase in planned.phase.tolist()],
        epsilons=_finite(planned.epsilon),
        kappas=_finite(planned.kappa),
    )
    blob = store.blobs.put_array(f"{campaign.folder}/queries", candidates)
    attempt.log(f"crafted {len(candidates)} candidates")
    with attempt.finishing() as session:
        current = find(session, Round, attempt.job.round_id or 0)
        current.strategy_blob = plan_blob
        current.compute_seconds += waited + attempt.seconds
        rounds.make_ready(current, offer, blob)
    # The round before stays, in case a person's override has this one crafted again.
    store.blobs.delete(_plan_folder(campaign, current.number - 2))


def _finite(values: Tensor) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _plan_folder(campaign: Campaign, number: int) -> str:
    return f"{campaign.folder}/plans/{number}"


def _plan_bytes(planned: Plan, history: History) -> bytes:
    tensors = {f"state.{name}": value for name, value in planned.state.items()}
    tensors |= {name: getattr(planned, name) for name in _PLAN_FIELDS}
    tensors["fits"] = _fit(history)
    return save({name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()})


def _read_plan(store: Store, blob: str) -> Plan:
    tensors = load(store.blobs.get(blob))
    return Plan(**{name: tensors[name] for name in _PLAN_FIELDS}, state=_state(tensors))


def _state(tensors: dict[str, Tensor]) -> State:
    return {name.removeprefix("state."): value for name, value in tensors.items() if name.startswith("state.")}


def _previous_state(store: Store, campaign: Campaign, number: int, history: History) -> State:
    with store.read() as session:
        blob = session.scalar(select(Round.strategy_blob).filter_by(campaign_id=campaign.id, number=number - 1))
    if blob is None:
        return {}
    tensors = load(store.blobs.get(blob))
    return _state(tensors) if tensors["fits"].equal(_fit(history)) else {}


def _fit(history: History) -> Tensor:
    """After an upgrade, or when a new class turns up, a strategy starts again from the replies."""
    return torch.tensor([STATE_VERSION, history.logits.shape[1]])
