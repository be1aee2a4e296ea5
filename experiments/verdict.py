"""The report's conclusions, in plain sentences."""

from evenrank.experiments.outcomes import OUTCOMES
from evenrank.experiments.study import Result

FEW_USERS = 100  # in an arm
SIMULATED = "These results are simulated; they are not evidence about real shoppers."


def percent(change: float) -> str:
    digits = 0 if abs(change) >= 0.995 else 1
    return f"{change:+z,.{digits}%}".replace("-", "−")


def interval(row: Result) -> str:
    return f"{percent(row['low'])} to {percent(row['high'])}"


def conclude(report: Result) -> Result:
    """`warnings` about the experiment, `conclusions` for each variant, and both as the `verdict`."""
    warnings = _warnings(report)
    conclusions = {variant: _conclusion(report, variant) for variant in report["variants"]}
    verdict = [SIMULATED, *warnings] if report["simulated"] else [*warnings]
    for variant, conclusion in conclusions.items():
        verdict += [f"{variant}: {sentence}" for sentence in (conclusion["headline"], *conclusion["reasons"])]
    return {"verdict": verdict, "warnings": warnings, "conclusions": conclusions}


def _warnings(report: Result) -> list[str]:
    found = []
    if not report["srm"]["ok"]:
        found.append(
            f"The sample-ratio check failed: {report['srm']['problem']}. Do not act on this report "
            "until that is explained."
        )
        if report["variants"] and not report["srm"]["empty_arms"]:
            found[0] += " If the arms were meant to be unequal, give --weights."
    if count := report["integrity"]["users_in_two_arms"]:
        who = "1 user was" if count == 1 else f"{count:,} users were"
        found.append(f"{who} in more than one arm, and left out.")
    if count := report["integrity"]["lists_with_a_repeated_position"]:
        found.append(
            f"A position is repeated in {count:,} of the lists, so rows may be logged twice. All count."
        )
    if report["balance"] and not report["balance"]["ok"]:
        found.append(f"The arms differed before the experiment in: {'; '.join(report['balance']['uneven'])}.")
    if report["spillover"] and not report["spillover"]["ok"]:
        found.append("The control arm's lists drifted towards a variant's, so effects may be understated.")
    if few := [f"{arm} has {n}" for arm, n in report["srm"]["users"].items() if 0 < n < FEW_USERS]:
        found.append(
            f"There are very few users: {', '.join(few)}. With under {FEW_USERS} in an arm, intervals "
            "can be too narrow, so treat these results as a rough guide."
        )
    return found


def _conclusion(report: Result, variant: str) -> Result:
    if {variant, report["control"]} & set(report["srm"]["empty_arms"]):
        headline = "An arm has no users, so there is nothing to compare."
        return {"state": "invalid", "headline": headline, "reasons": []}
    effects = {row["outcome"]: row for row in report["effects"] if row["variant"] == variant}
    guardrails = [row for row in report["non_inferiority"] if row["variant"] == variant]
    smallest = {row["outcome"]: row for row in report["power"] if row["variant"] == variant}
    reasons = [
        _guardrail(row, smallest.get(row["outcome"]), effects.get(row["outcome"])) for row in guardrails
    ]
    reasons += [_effect(effects[name]) for name in ("deeper_saves", "entropy", "saved_all_tones")]
    reasons += _exposure(report, variant)

    entropy = effects["entropy"]
    if entropy["p"] is None:
        broader, breadth = False, "The breadth of saves cannot be measured"
    elif entropy["p"] >= 0.05:
        broader, breadth = False, "No clear change in the spread of saves across tones"
    else:
        broader = entropy["coef"] > 0
        breadth = f"Saves spread {'more' if broader else 'less'} evenly across tones"
    state, engagement = _engagement(guardrails)
    if state == "good" and not broader:
        state = "undecided"
    headline = f"{breadth}, {'but' if broader and state != 'good' else 'and'} {engagement}."
    if not report["srm"]["ok"]:
        state = "invalid"
        headline = "No verdict: the arms are not the sizes expected, so these figures may be biased."
    return {"state": state, "headline": headline, "reasons": reasons}


def _engagement(guardrails: list[Result]) -> tuple[str, str]:
    def names(rows: list[Result]) -> str:
        *most, last = (row["outcome"] for row in rows)
        return f"{', '.join(most)} and {last}" if most else str(last)

    if fell := [row for row in guardrails if row["state"] != "holds" and (row["high"] or 0) < 0]:
        return "bad", f"{names(fell)} fell"
    held = [row for row in guardrails if row["state"] == "holds"]
    if open_questions := [row for row in guardrails if row["state"] == "undecided"]:
        return "undecided", f"a fall in {names(open_questions)} is not ruled out"
    if guardrails[0] not in held:
        return "undecided", "there are too few saves to judge engagement"
    moves = {
        "rose": [row for row in held if row["low"] > 0],
        "held": [row for row in held if row["low"] <= 0],
    }
    return "good", " while ".join(f"{names(rows)} {verb}" for verb, rows in moves.items() if rows)


def _guardrail(row: Result, power: Result | None, unadjusted: Result | None) -> str:
    label = OUTCOMES[row["outcome"]].label
    if row["change"] is None or power is None:
        return f"{label} cannot be compared: {row['note']}."
    margin = f"{row['margin'] * 100:g}%"
    subject = f"Allowing for earlier behaviour, {label.lower()}" if row["variance_reduced"] else label
    finding = {
        "holds": f"A fall of more than {margin} is ruled out.",
        "worse": f"That is more than the {margin} fall allowed.",
        "undecided": f"A fall of more than {margin} is not ruled out: "
        f"this sample detects changes of {power['smallest_effect']:.1%}.",
    }[row["state"]]
    change = f"{subject} per user changed by {percent(row['change'])} (95% interval {interval(row)})."
    if row["variance_reduced"] and unadjusted and unadjusted["change"] is not None:
        change += f" The verdict rests on this, not on the unadjusted {percent(unadjusted['change'])}."
    return f"{change} {finding}"


def _effect(row: Result) -> str:
    label = OUTCOMES[row["outcome"]].label
    if row["model"] == "logit" and None not in (row["control_mean"], row["variant_mean"]):
        shares = "{variant_mean:.1%} of users saved every tone, against {control_mean:.1%} in control"
        shares = shares.format_map(row)
        if row["p"] is None:
            return f"{shares}; no effect can be estimated ({row['note']})."
        return f"{shares}{'' if row['p'] < 0.05 else ', which could be chance'}."
    if row["change"] is None:
        return f"{label} cannot be compared: {row['note']}."
    movement = "showed no clear change:" if row["p"] >= 0.05 else "rose:" if row["coef"] > 0 else "fell:"
    return f"{label} {movement} {percent(row['change'])} ({interval(row)})."


def _exposure(report: Result, variant: str) -> list[str]:
    control, arm = report["arms"][report["control"]], report["arms"][variant]
    sentences = []
    if arm["div_at_k"] is not None:
        sentences.append(
            f"{arm['div_at_first_screen']:.1%} of lists held every tone on their first screen of "
            f"{report['first_screen']} and {arm['div_at_k']:.1%} in their top {report['k']}, "
            f"against {control['div_at_first_screen']:.1%} and {control['div_at_k']:.1%} in control."
        )
        tone_shares = ", ".join(
            f"{tone.replace('_', ' ')} {share:.1%} ({control['weighted_tone_shares'][tone]:.1%})"
            for tone, share in arm["weighted_tone_shares"].items()
        )
        sentences.append(f"Tone shares weighted by position, with control's in brackets: {tone_shares}.")
    gini = f"The Gini of impressions was {arm['gini']:.3f} against {control['gini']:.3f}"
    if arm["saves"] and control["saves"]:
        gini += f", and of saves {arm['gini_saves']:.3f} against {control['gini_saves']:.3f}"
    unequal = not 0.8 < arm["impressions"] / control["impressions"] < 1.25
    return [*sentences, gini + ("; a smaller arm's Gini is higher by chance alone." if unequal else ".")]
