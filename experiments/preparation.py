"""From a log's lists to a `Study`: the arms, who is in which, the tones' order and the users' traits."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evenrank.catalog.reading.ids import fingerprints
from evenrank.catalog.tones import FOUR_RANGES, plain_name
from evenrank.errors import InputError
from evenrank.experiments.outcomes import by_user
from evenrank.experiments.reading.log import Log
from evenrank.experiments.reading.summary import TOP
from evenrank.experiments.study import Study
from evenrank.experiments.traits import grouped
from evenrank.ranking.metrics import default_first_screen


def prepare(
    log: Log,
    traits: pl.DataFrame | None = None,
    *,
    control: str = "control",
    weights: dict[str, float] | None = None,
    tones: Sequence[str] | None = None,
    first_screen: int | None = None,
) -> Study:
    names, deeper = _tone_order(log.tones, tones)
    lists = _with_tone_totals(log.lists, names, deeper).with_columns(day=pl.col("ts").dt.date())
    period = pl.col("period")
    pairs = lists.select("period", "variant").unique().drop_nulls()
    if not (pairs["period"] == "during").any():
        raise InputError(
            "no row has a variant and lies in the experiment; export the log with --experiment NAME"
        )
    arms = _arms(sorted(set(pairs.filter(period != "after")["variant"])), control, weights)
    arm_of_user, in_two_arms = _arms_of_users(lists, list(arms), len(log.user_keys))
    after = lists.filter(period == "after").drop("variant")
    in_an_arm = pl.col("variant").is_not_null()
    lists = lists.with_columns(variant=pl.when(in_an_arm).then(arm_of_user.gather(lists["user"])))
    during, before = (lists.filter(period == name, in_an_arm) for name in ("during", "before"))
    for arm, shown in during.group_by("variant").agg(pl.col("shown").max()).iter_rows():
        if not shown:
            raise InputError(
                f"the arm {arm} has no position from 1 to {TOP}; number each list's items from 1"
            )
    users = by_user(during, names)
    users = users.with_columns(variant=arm_of_user.gather(users["user"]))
    if len(before):
        history = by_user(before, names).rename(lambda name: name if name == "user" else f"before:{name}")
        users = users.join(history, on="user", how="left", maintain_order="left")
    groups = _trait_groups(log, users, traits)
    usable = {f"trait:{name}": group for name, group in groups.items() if group is not None}
    return Study(
        log=log,
        control=next(iter(arms)),
        weights=arms,
        tones=names,
        deeper=deeper,
        first_screen=_first_screen(first_screen, len(names)),
        users=users.with_columns(**usable),
        during=during.filter(pl.col("shown") > 0),
        before=before.filter(pl.col("shown") > 0),
        after=after,
        traits=tuple(usable),
        unused_traits=tuple(name for name, group in groups.items() if group is None),
        in_two_arms=in_two_arms,
    )


def _first_screen(given: int | None, tones: int) -> int:
    if given is None:
        return default_first_screen(tones)
    if given < tones:
        raise InputError(f"--first-screen is {given}, and {tones} tones need at least {tones} places")
    return given


def _arms_of_users(lists: pl.DataFrame, arms: list[str], users: int) -> tuple[pl.Series, int]:
    """Each user's arm during the experiment, null if none or several, and how many had several."""
    during = lists.select("user", "variant", "period").filter(pl.col("period") == "during")
    member = np.zeros((len(arms), users), bool)
    for arm, rows in during.drop_nulls().partition_by("variant", as_dict=True).items():
        member[arms.index(str(arm[0])), rows["user"].to_numpy()] = True
    count = member.sum(axis=0)
    names = pl.Series([*arms, None], dtype=pl.Enum(arms))
    return names.gather(np.where(count == 1, member.argmax(axis=0), len(arms))), int((count > 1).sum())


def _trait_groups(log: Log, users: pl.DataFrame, traits: pl.DataFrame | None) -> dict[str, pl.Series | None]:
    if traits is None or users.is_empty():
        return {}
    keys = pl.Series("user_id", log.user_keys[users["user"].to_numpy()])
    keyed = traits.with_columns(user_id=fingerprints(traits["user_id"]))
    if not keys.is_in(keyed["user_id"].implode()).any():
        raise InputError(
            f"no user_id in the users file, such as {traits['user_id'][0]!r}, matches one in the experiment, "
            f"such as {log.example_user!r}; write the ids the same way in both"
        )
    aligned = keys.to_frame().join(keyed, on="user_id", how="left", maintain_order="left")
    return {trait.name: grouped(trait) for trait in aligned.drop("user_id")}


def _tone_order(found: Sequence[str], given: Sequence[str] | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tone groups, and the darker half of them."""
    if given:
        names = tuple(plain_name(name) for name in given)
        if len(set(names)) != len(names) or len(names) < 2 or "" in names:
            raise InputError("--tones takes two or more different names, light to dark: light,medium,dark")
    elif (found and set(found) <= set(FOUR_RANGES)) or set(found) & set(FOUR_RANGES[1:3]):
        names = FOUR_RANGES
    else:
        return tuple(sorted(found, key=lambda name: (len(name) if name.isdigit() else 0, name))), ()
    if unknown := [name for name in found if name not in names]:
        raise InputError(
            f"the log has the skin tone {unknown[0]!r}, which is not one of {', '.join(names)}; "
            "correct it, or list every group, light to dark, with --tones"
        )
    return names, names[-(len(names) // 2) :]


def _with_tone_totals(lists: pl.DataFrame, tones: Sequence[str], deeper: Sequence[str]) -> pl.DataFrame:
    columns = [
        f"{kind}:{tone}" for kind in ("shown", "saved", "at:saved", "weight", "height") for tone in tones
    ]
    lists = lists.with_columns(
        pl.lit(0, pl.UInt32).alias(name) for name in columns if name not in lists.columns
    )
    if len(tones) > 1:
        listed = pl.sum_horizontal(pl.col(f"shown:{tone}") > 0 for tone in tones)
        lists = lists.with_columns(tones_listed=listed, complete=(listed == len(tones)).cast(pl.UInt32))
    if deeper:
        totals = {"deeper_shown": "shown", "deeper_saves": "saved", "at:deeper_saves": "at:saved"}
        lists = lists.with_columns(
            pl.sum_horizontal(f"{kind}:{tone}" for tone in deeper).alias(name)
            for name, kind in totals.items()
        )
    return lists.drop(f"at:saved:{tone}" for tone in tones)


def _arms(seen: list[str], control: str, weights: dict[str, float] | None) -> dict[str, float]:
    """Each arm's expected share of users, control first."""
    spelling = {plain_name(arm): arm for arm in seen}
    if len(spelling) < len(seen):
        raise InputError(f"some of the arms {', '.join(seen)} differ only in spelling; write each one way")
    shares = {spelling.get(plain_name(arm), arm): weight for arm, weight in (weights or {}).items()}
    shares = shares or dict.fromkeys(seen, 1.0)
    if missing := [arm for arm in seen if arm not in shares]:
        raise InputError(f"--weights leaves out {', '.join(missing)}; give a weight for every arm")
    if not all(0 < weight < float("inf") for weight in shares.values()):
        raise InputError("--weights must be numbers above zero, as in control=9,b=1")
    control = spelling.get(plain_name(control), control)
    if control not in shares:
        raise InputError(f"no arm is named {control!r}; choose one of {', '.join(shares)} with --control")
    return {arm: shares[arm] / sum(shares.values()) for arm in dict.fromkeys([control, *shares])}
