"""Says in a few sentences what a run or a comparison found."""

from typing import Any


def run_verdict(metrics: dict[str, Any]) -> str:
    split, check = metrics["map"]["split"], metrics.get("check")
    opening = f"{split.capitalize()} accuracy is {metrics[split]['accuracy']:.1%}"
    if not check:
        return f"{opening}."
    baseline, *others = check["attempts"]
    without, gain = baseline[split]["accuracy"], check["gain"]
    if check["used"]:
        sentences = [
            f"{opening} with the relations and {without:.1%} without: "
            f"{100 * gain['difference']:+.1f} points",
            _judgement(gain, split, "rows"),
        ]
        if check["dropped"]:
            sentences.append(f"Dropped, as no help: {', '.join(check['dropped'])}")
    elif others:
        best = max(others, key=lambda one: one["validation"]["accuracy"])
        worse = best["validation"]["accuracy"] < baseline["validation"]["accuracy"]
        how = "worse" if worse else "no better than luck"
        difference = 100 * (best[split]["accuracy"] - without)
        sentences = [
            f"{opening} without the relations and {best[split]['accuracy']:.1%} with "
            f"them: {difference:+.1f} points",
            f"They validated {how}, so the model that was trained without them is kept",
        ]
    else:
        sentences = [f"{opening} without the relations", "None of them was borne out"]
    if count := check["num_suspects"]:
        sentences.append(
            f"{count:,} of {check['links']:,} group members, pairs and rules looked "
            "wrong, and were left out"
        )
    return " ".join(f"{sentence}." for sentence in sentences)


def comparison_verdict(metrics: dict[str, Any]) -> str:
    """Judges only the method that validation chose: among many, one wins by luck."""
    best, split = metrics["best"], metrics["split"]
    reference, result = next(iter(metrics["methods"])), metrics["methods"][best]
    accuracy = f"Its {split} accuracy is {result[split]['accuracy']['mean']:.1%}"
    if best == reference:
        return f"No method validates better than {best}. {accuracy}."
    gain, longer = result["gain"], result.get("equal_steps")
    points = f"{100 * gain['difference']:+.1f} points against {reference}"
    sentences = [
        f"The method {best} validates best",
        f"{accuracy}, {points}",
        _judgement(gain, split, "seeds or rows"),
    ]
    if longer:
        sentences += [
            f"Its check takes further steps; given as many, {reference} scores "
            f"{longer[split]['accuracy']['mean']:.1%}, and the difference is "
            f"{100 * longer['gain']['difference']:+.1f} points"
        ]
    return " ".join(f"{sentence}." for sentence in sentences)


def _judgement(gain: dict[str, Any], split: str, needed: str) -> str:
    if split == "validation":
        return "These rows also chose the winner, so judging that takes test rows"
    if gain["margin"] is None:
        return f"Telling that from noise takes more {needed}"
    if not (gain["margin"] or gain["difference"]):
        return "Both are right equally often in every group"
    word = "exceeds" if gain["exceeds_noise"] else "is within"
    return f"That {word} the noise of ±{100 * gain['margin']:.1f} points"
