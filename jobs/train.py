"""Fits a logistic model for each action, and publishes it if it predicts later traffic better."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from evenrank.engine.model import ItemHistory, Model
from evenrank.engine.model_store import publish_model
from evenrank.engine.pipeline import Engine
from evenrank.errors import InputError
from evenrank.jobs.examples import Examples, examples, stacked
from evenrank.jobs.outages import UNKNOWN, require_events
from evenrank.jobs.training_log import POSITION_STARTS, TrainingLog
from evenrank.ranking.arrays import Floats
from evenrank.ranking.engagement import ACTIONS, FEATURES, RELEVANCE
from evenrank.storage.contract import Store, Traffic

MIN_LISTS, MIN_EVENTS = 50, 20
NON_EVENTS_FOR_EACH, MIN_NON_EVENTS = 8, 50_000
HELD_OUT = 0.2
PERIODS = 8  # item history is brought up to date this often, so that no row's features know its outcome
MAX_LISTS = 100_000  # the latest are fitted; item history comes from all of them


@dataclass
class Training:
    lists: int
    verdict: str
    model: Model | None = None  # if it is fit to publish
    held_out_lists: int = 0
    actions: dict[str, dict[str, Any]] = field(default_factory=dict)
    rival: str = ""  # what it was judged against


def train(engine: Engine, store: Store) -> Training:
    result = learn(engine, store)
    if result.model:
        publish_model(store, result.model)
    return result


def learn(engine: Engine, traffic: Traffic) -> Training:
    """Raises InputError if there is too little feedback, or the latest is missing."""
    log, current, catalog = TrainingLog(traffic), engine.model, engine.catalog
    total = len(log.times)
    if total < MIN_LISTS:
        raise InputError(
            f"the log has {total} lists, and training needs {MIN_LISTS}; serve lists with a user_id, "
            "and send their feedback to POST /events with the request_id"
        )
    known = int(np.searchsorted(log.times, current.trained_through, "right")) if current else 0
    if total - known < MIN_LISTS:
        lack = f"it needs {MIN_LISTS} lists newer than the current model, and has {total - known}"
        return Training(total, f"Not published: {lack}")
    # The held-out lists must be new to both models, and the candidate must train on some new lists too.
    first = max(0, total - MAX_LISTS)
    split = max(total - int((total - first) * HELD_OUT), (known + total) // 2)
    for at, action in enumerate(ACTIONS):
        if any(arm.weights[action] for arm in engine.arms.all):
            require_events(action, log.acted[at, first:], split - first, log.times[first:])
    periods = list(pairwise(np.linspace(first, split, PERIODS + 1).astype(int).tolist()))
    by_period = (
        examples(log, catalog, log.history(start), range(start, end))
        for start, end in tqdm(periods, "Features", delay=2, disable=None)
    )
    earlier, history = stacked(chain.from_iterable(by_period)), log.history(split)
    later = stacked(examples(log, catalog, history, range(split, total)))
    candidate = _fit(earlier, history)
    fitted = _fitted_actions(candidate)
    if not fitted or not len(later.lists):
        raise InputError(
            f"no action has {MIN_EVENTS} events on items in the catalog; send feedback to POST /events "
            "with the request_id and user_id of its list"
        )
    if not (later.actions[:, fitted] > 0).any():
        return Training(
            total, f"Not published: the latest {total - split} lists have no event to judge it by"
        )

    # The rival is the current model, and position alone for any action that it has not learned.
    learned = _fitted_actions(current) if current else []
    by_position = _fit(earlier._replace(features=earlier.features[:, :0]), history, {*fitted} - {*learned})
    predicted, rival = _predict(candidate, later), _predict(by_position, later)
    if current:
        as_it_sees_them = stacked(examples(log, catalog, current.history, range(split, total)))
        rival[:, learned] = _predict(current, as_it_sees_them)[:, learned]
    losses, rival_losses = _log_loss(predicted, later), _log_loss(rival, later)
    gains = np.bincount(later.lists - split, (rival_losses - losses)[:, fitted].sum(axis=1))

    rival_name = "the current model" if current else "position alone"
    model, verdict = None, f"Not published: on later traffic it does not clearly beat {rival_name}"
    if gains.mean() > gains.std() / np.sqrt(len(gains)):
        model = _fit(stacked([earlier, later]), log.history(total), near=candidate)
        model.name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        model.trained_through = float(log.times[-1])
        verdict = f"Published {model.name}: on later traffic it beats {rival_name}"
    judged_rows = np.maximum((later.actions != UNKNOWN).sum(axis=0), 1)
    actions = {
        ACTIONS[at]: {
            "log_loss": float(losses[:, at].sum() / judged_rows[at]),
            "rival_log_loss": float(rival_losses[:, at].sum() / judged_rows[at]),
            "lists_in_outage": int(log.in_outage[at].sum()),
            **_effects(model or candidate, at),
            "calibration": _calibration(predicted[:, at], later, at, catalog.tones.names),
        }
        for at in fitted
    }
    return Training(total, verdict, model, total - split, actions, rival_name)


def _fit(
    examples: Examples,
    history: ItemHistory,
    actions: Iterable[int] = range(len(ACTIONS)),
    near: Model | None = None,
) -> Model:
    """Position is a covariate, so the features do not absorb its effect. In serving it is held at its average.

    The search starts from the model `near`, or else from the base rates. That changes only how long it takes.
    """
    model, place_count = Model.untrained(), len(POSITION_STARTS)
    model.history, model.position_effects = history, np.zeros((len(ACTIONS), place_count))
    feature_count = examples.features.shape[1]
    rows_by_place = np.bincount(examples.places, minlength=place_count)
    for action in actions:
        happened, known = examples.actions[:, action] > 0, examples.actions[:, action] != UNKNOWN
        events = int(np.count_nonzero(happened))
        non_events = int(np.count_nonzero(known)) - events
        model.base_rates[action] = rate = (events + 0.5) / (events + non_events + 1)
        model.intercepts[action] = logit(rate)
        if min(events, non_events) < MIN_EVENTS:
            continue
        # Most information is in the rare events, so a weighted sample of the other rows is enough.
        stride = max(1, non_events // max(NON_EVENTS_FOR_EACH * events, MIN_NON_EVENTS))
        sampled = np.random.default_rng(0).integers(stride, size=len(happened)) == 0
        rows = np.flatnonzero(happened | (sampled & known))
        design = np.zeros((len(rows), feature_count + place_count))
        design[:, :feature_count] = examples.features[rows]
        design[np.arange(len(rows)), feature_count + examples.places[rows]] = 1
        # The default tolerance stops early on rare actions.
        fit, start = LogisticRegression(solver="newton-cholesky", tol=1e-6, warm_start=True), near or model
        fit.coef_ = np.hstack((start.coefficients[:, :feature_count], start.position_effects))[[action]]
        fit.intercept_ = start.intercepts[[action]]
        outcomes = happened[rows], np.where(happened[rows], 1.0, stride)
        fit.fit(design, *outcomes)
        # Lists are nearly in order of relevance, so a log can confuse it with position and give it the wrong
        # sign. That would turn lists upside down, so such an action is fitted without it.
        if feature_count and fit.coef_[0, RELEVANCE] * (-1 if ACTIONS[action] == "hide" else 1) < 0:
            design[:, RELEVANCE] = fit.coef_[0, RELEVANCE] = 0
            fit.fit(design, *outcomes)
        coefficients, effects = np.split(fit.coef_[0], [-place_count])
        typical = np.log(np.average(np.exp(effects), weights=rows_by_place))
        model.coefficients[action, :feature_count] = coefficients
        model.intercepts[action] = fit.intercept_[0] + typical
        model.position_effects[action] = effects - typical
    return model


def _fitted_actions(model: Model) -> list[int]:
    return [at for at, coefficients in enumerate(model.coefficients) if coefficients.any()]


def _predict(model: Model, examples: Examples) -> Floats:
    at_position = model.intercepts + model.position_effects.T[examples.places]
    return np.asarray(expit(examples.features @ model.coefficients.T + at_position)).clip(1e-9, 1 - 1e-9)


def _log_loss(predicted: Floats, examples: Examples) -> Floats:
    """0 where the outcome is unknown."""
    likelihood = np.where(examples.actions, predicted, 1 - predicted)
    return np.asarray(-np.log(likelihood) * (examples.actions != UNKNOWN))


def _effects(model: Model, action: int) -> dict[str, Any]:
    odds = np.exp(model.position_effects[action] - model.position_effects[action, 0])
    return {
        "coefficients": dict(zip(FEATURES, model.coefficients[action].tolist(), strict=True)),
        "position_odds": dict(zip(POSITION_STARTS.tolist(), odds.tolist(), strict=True)),
    }


def _calibration(predicted: Floats, later: Examples, action: int, tones: Iterable[str]) -> dict[str, Any]:
    return {
        tone: {
            "rows": int(rows.sum()),
            "predicted": float(predicted[rows].mean()),
            "observed": float(later.actions[rows, action].mean()),
        }
        for group, tone in enumerate([*tones, "unlabelled"])
        if (rows := (later.groups == group) & (later.actions[:, action] != UNKNOWN)).any()
    }
