"""Treatment effects with robust or clustered errors, from aggregated rows.

Observations with the same regressors can be summed without changing a Poisson, logit or least-squares
fit. So statsmodels fits one weighted row per distinct set of regressors, and the sandwich is summed from
each user's influence on the treatment coefficient. The result equals a fit on every observation.
"""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.stats import norm
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.stats.multitest import multipletests
from statsmodels.tools.sm_exceptions import ModelWarning

from evenrank.experiments.cells import CellSums

Model = Literal["poisson", "ols", "logit"]
FAMILIES = {"poisson": families.Poisson, "ols": families.Gaussian, "logit": families.Binomial}
Z_95 = float(norm.ppf(0.975))
ARMS = ("control", "variant")
_WARNINGS_LOCK = threading.Lock()  # warning filters are shared by all threads
SEPARATED = 12  # a log effect this large only arises where the likelihood has no maximum


@dataclass(frozen=True)
class Estimate:
    """`change`, `low` and `high` are relative to control (in odds for a logit), with a 95% interval.

    Where nothing can be estimated the numbers are None, and `note` says why.
    """

    model: Model
    n: int = 0
    users: int = 0
    control_mean: float | None = None
    variant_mean: float | None = None
    coef: float | None = None
    se: float | None = None
    p: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    note: str | None = None


@dataclass(frozen=True)
class Sample:
    """Each row stands for `size` observations of one user (one, if None), whose outcomes sum to `total`."""

    user: NDArray[np.uint32]
    group: NDArray[np.int8]  # 0 for control, 1 for treated, -1 to leave the row out
    total: NDArray[Any]
    size: NDArray[Any] | None = None


def estimate(sample: Sample, model: Model, controls: Sequence[pl.Series] = ()) -> Estimate:
    """Regress on the arm and the controls: numeric ones linearly, the others as fixed effects.

    Errors are clustered by user, which is HC1 where each user is one observation.
    """
    sums = CellSums(sample.user, sample.group, sample.total, sample.size, controls)
    treated, n, users = sums.treated, int(sums.size.sum()), sums.users
    means = [
        float(sums.total[arm].sum() / sums.size[arm].sum()) if arm.any() else None
        for arm in (~treated, treated)
    ]
    result = Estimate(model, n, users, means[0], means[1])
    if note := _why_not_estimable(sums, model, means):
        return replace(result, note=note)

    design = _design(treated, [control.gather(sums.example_row) for control in controls])
    gram = design.T @ design
    rank = np.linalg.matrix_rank(gram)
    if n <= rank or rank == np.linalg.matrix_rank(np.delete(gram, 1, axis=1)):
        return replace(result, note="too few users for these controls, or they follow the arm")
    coef, fitted, leverage = _fit(sums, design, model)
    if not np.isfinite(coef) or (model != "ols" and abs(coef) > SEPARATED):
        return replace(result, note="too few events for these controls")

    correction = users / (users - 1) * (n - 1) / (n - rank)
    se = math.sqrt(correction * sums.squared_influence(leverage, leverage * fitted))
    base = means[0] or 0.0
    if se <= 1e-9 * max(abs(coef), abs(base) if model == "ols" else 1):
        return replace(result, note="the outcome does not vary within the arms")
    result = replace(result, coef=coef, se=se, p=2 * float(norm.sf(abs(coef) / se)))
    if model != "ols":
        change, low, high = np.expm1([coef, coef - Z_95 * se, coef + Z_95 * se]).tolist()
        return replace(result, change=change, low=low, high=high)
    if base <= 0:
        return replace(result, note="the control mean is not above zero, so there is no relative change")
    # The delta method: the control mean that divides the coefficient is an estimate too.
    change = coef / base
    on_base = change * ~treated / sums.size[~treated].sum()
    spread = sums.squared_influence(leverage - on_base, leverage * fitted - on_base * base)
    half_width = Z_95 * math.sqrt(correction * spread) / base
    low, high = change - half_width, change + half_width
    if (ratio := 1 + change) > half_width / SEPARATED:  # on the log scale, no fall exceeds 100%
        low, high = (ratio * math.exp(side * half_width / ratio) - 1 for side in (-1, 1))
    return replace(result, change=change, low=low, high=high)


def adjust_for_many(tests: list[dict[str, Any]]) -> None:
    """Give each test its `p_adjusted`, by Holm's correction."""
    adjusted = multipletests([test["p"] for test in tests], method="holm")[1] if tests else []
    for test, p in zip(tests, adjusted, strict=True):
        test["p_adjusted"] = float(p)


@contextmanager
def quiet_fits() -> Iterator[None]:
    """Two cells and two parameters fit exactly, which statsmodels takes for separation.

    Real separation gets a note from `estimate`. Enter this before starting threads that fit: a library
    call in one thread can put back the warning filters that it found, and so drop another's.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        yield


def _why_not_estimable(sums: CellSums, model: Model, means: list[float | None]) -> str | None:
    for name, users in zip(ARMS, sums.users_by_arm, strict=True):
        if users < 2:
            return f"fewer than two users in the {name} arm"
    if not sums.total.any():
        return "no events in either arm"
    for name, mean in zip(ARMS, means, strict=True):
        if model != "ols" and mean == 0:
            return f"no events in the {name} arm"
        if model == "logit" and mean == 1:
            return f"true of every user in the {name} arm"
    return None


def _design(treated: NDArray[np.bool_], controls: list[pl.Series]) -> NDArray[np.float64]:
    columns = [np.ones(len(treated)), treated]
    for control in controls:
        if control.dtype.is_numeric():
            values = control.cast(pl.Float64).to_numpy()
            columns.append((values - values.mean()) / (values.std() or 1))
        elif control.n_unique() > 1:
            columns.append(control.to_dummies(drop_first=True).to_numpy())
    return np.column_stack(columns)


def _fit(
    cells: CellSums, design: NDArray[np.float64], model: Model
) -> tuple[float, NDArray[Any], NDArray[Any]]:
    """The treatment coefficient, each cell's fitted mean, and its residuals' influence on the coefficient."""
    size = cells.size
    with _WARNINGS_LOCK, quiet_fits(), np.errstate(all="ignore"):
        glm = GLM(cells.total / size, design, FAMILIES[model](), var_weights=size)
        try:
            fit = glm.fit(scale=1.0, wls_method="pinv", tol=1e-10, rtol=1e-12)
            bread = np.linalg.pinv(-glm.hessian(fit.params, scale=1.0, observed=False), hermitian=True)
        except ValueError, np.linalg.LinAlgError:
            return np.nan, size, size
    return float(fit.params[1]), fit.mu, design @ bread[:, 1]
