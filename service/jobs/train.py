"""Fits a logistic model for each action, and publishes it if it predicts later traffic better."""

import secrets
import time
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from ranking.engagement import ACTIONS, FEATURES, Floats
from retrieval.errors import InputError
from service.engine import Engine
from service.jobs.examples import POSITION_STARTS, Examples, Log
from service.model import ItemHistory, Model
from service.stores.base import Store
from service.stores.journals import publish_model

MIN_LISTS, MIN_EVENTS = 50, 20
NON_EVENTS_FOR_EACH, MIN_NON_EVENTS = 8, 50_000
HELD_OUT = 0.2
PERIODS = 8  # item history is brought up to date this often, so that no row's features know its outcome
MAX_LISTS = 100_000  # the latest are fitted; item history comes from all of them


@dataclass
class Training:
    lists: int
    verdict: str
    model: Model | None = None  # if it was published
    held_out_lists: int = 0
    actions: dict[str, dict[str, Any]] = field(default_factory=dict)


def train(engine: Engine, store: Store) -> Training:
    log, current, retriever = Log(store), engine.model, engine.retriever
    total = len(log.times)
    if total < MIN_LISTS:
        raise InputError(
            f"the log has {total} lists, and training needs {MIN_LISTS}; serve lists with a user_id, "
            "and send their feedback to POST /events with the request_id"
        )
    known = int(np.searchsorted(log.times, current.trained_through, "right")) if current else 0
    if total - known < MIN_LISTS:
        return Training(total, f"Not published: only {total - known} lists are newer than the current model")
    # The held-out lists must be new to both models, and the candidate must have seen something more.
    first = max(0, total - MAX_LISTS)
    split = max(total - int((total - first) * HELD_OUT), (known + total) // 2)
    periods = pairwise(np.linspace(first, split, PERIODS + 1).astype(int).tolist())
    earlier = Examples.stacked(
        [
            log.examples(retriever, log.history(start), range(start, end))
            for start, end in tqdm(list(periods), "Features", delay=2, disable=None)
        ]
    )
    history = log.history(split)
    later = log.examples(retriever, history, range(split, total))
    candidate = _fit(earlier, history)
    fitted = [at for at in range(len(ACTIONS)) if candidate.coefficients[at].any()]
    if not fitted or not len(later.lists):
        raise InputError(
            f"no action has {MIN_EVENTS} events on items in the catalog; send feedback to POST /events "
            "with the request_id and user_id of its list"
        )

    predicted, rival = _predict(candidate, later), _predict(_fit(earlier, history, position_only=True), later)
    if current:
        usable = current.coefficients.any(axis=1)
        rival[:, usable] = _predict(current, log.examples(retriever, current.history, range(split, total)))[
            :, usable
        ]
    losses, rival_losses = _log_loss(predicted, later), _log_loss(rival, later)
    gains = np.bincount(later.lists - split, (rival_losses - losses)[:, fitted].sum(axis=1))
    name = "the current model" if current else "position alone"
    result = Training(
        total, f"Not published: on later traffic it does not clearly beat {name}", None, total - split
    )
    shown = candidate
    if gains.mean() > gains.std() / np.sqrt(len(gains)):
        result.model = shown = _fit(Examples.stacked([earlier, later]), log.history(total))
        shown.name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        shown.trained_through = float(log.times[-1])
        publish_model(store, shown)
        result.verdict = f"Published {shown.name}: on later traffic it beats {name}"
    tones = [*retriever.tones.names, "unlabelled"]
    for at in fitted:
        effects = shown.position_effects[at]
        result.actions[ACTIONS[at]] = {
            "log_loss": float(losses[:, at].mean()),
            "rival_log_loss": float(rival_losses[:, at].mean()),
            "coefficients": dict(zip(FEATURES, shown.coefficients[at].tolist(), strict=True)),
            "position_odds": dict(
                zip(POSITION_STARTS.tolist(), np.exp(effects - effects[0]).tolist(), strict=True)
            ),
            "calibration": {
                tone: {
                    "rows": int(rows.sum()),
                    "predicted": float(predicted[rows, at].mean()),
                    "observed": float(later.actions[rows, at].mean()),
                }
                for group, tone in enumerate(tones)
                if (rows := later.groups == group).any()
            },
        }
    return result


def _fit(examples: Examples, history: ItemHistory, position_only: bool = False) -> Model:
    """Position enters as a covariate and is held at its average in serving, so the features do not carry it."""
    model = Model.untrained()
    model.history, model.position_effects = history, np.zeros((len(ACTIONS), len(POSITION_STARTS)))
    for action, happened in enumerate(examples.actions.T):
        events = int(happened.sum())
        model.base_rates[action] = rate = (events + 0.5) / (len(happened) + 1)
        model.intercepts[action] = logit(rate)
        if min(events, len(happened) - events) < MIN_EVENTS:
            continue
        # Rare events carry the information, so an even sample of the other rows, weighted, loses next to none.
        stride = max(1, (len(happened) - events) // max(NON_EVENTS_FOR_EACH * events, MIN_NON_EVENTS))
        rows = np.flatnonzero(happened | (np.random.default_rng(0).integers(stride, size=len(happened)) == 0))
        places = np.eye(len(POSITION_STARTS))[examples.places[rows]]
        design = np.hstack((examples.features[rows] * (not position_only), places))
        fit = LogisticRegression(solver="newton-cholesky")
        fit.fit(design, happened[rows], sample_weight=np.where(happened[rows], 1, stride))
        model.coefficients[action], effects = np.split(fit.coef_[0], [len(FEATURES)])
        typical = np.log(np.exp(effects)[examples.places].mean())
        model.intercepts[action], model.position_effects[action] = (
            fit.intercept_[0] + typical,
            effects - typical,
        )
    return model


def _predict(model: Model, examples: Examples) -> Floats:
    logits = (
        examples.features @ model.coefficients.T
        + model.intercepts
        + model.position_effects.T[examples.places]
    )
    return np.asarray(expit(logits)).clip(1e-9, 1 - 1e-9)


def _log_loss(predicted: Floats, examples: Examples) -> Floats:
    return np.asarray(-np.log(np.where(examples.actions, predicted, 1 - predicted)))
