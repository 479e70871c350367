"""One run's `report.md`, and its summary for the terminal."""

from pathlib import Path
from typing import Any

import numpy as np

from pointmtl_tf import files, records
from pointmtl_tf.data import converter, tasks
from pointmtl_tf.reports import pictures, plots, published, text


def summary(run: records.Run) -> str:
    """The scores beside the published ones, what they mean, and where the outputs are."""
    scores = run.read_metrics()
    lines = ["", _title(run), text.plain(_headline(run, scores)), "", *_remarks(scores)]
    if not scores["comparable"]:
        lines += ["Not comparable with published figures:"]
        lines += [f"  - {reason}" for reason in scores["differences"]]
    outputs = {"Report": run.report, "SavedModel": run.export}
    if "submission" in scores:
        outputs["Submission"] = run.path / scores["submission"]
    return "\n".join(lines + [f"{name}: {path}" for name, path in outputs.items() if path.exists()])


def write(run: records.Run, overwrite: bool = False) -> None:
    """Writes `report.md` and its pictures."""
    scores, data = run.read_metrics(), run.card.data
    parts = [f"# {text.escape(_title(run))}", text.markdown(_headline(run, scores))]
    parts += map(text.escape, _remarks(scores))
    if scores["comparable"]:
        parts.append("The data, the inputs and the schedule are the paper's.")
    else:
        parts += ["**Not comparable** with published figures:", text.bullets(scores["differences"])]
    parts += ["## By class", text.markdown(_by_class(run, scores))]
    images = {"confusion.png": plots.confusion(np.array(scores["confusion"]), data.classes)}
    parts.append("![Confusion matrix](confusion.png)")
    if previews := _numbered(run.previews):
        images["predictions.png"] = pictures.compare(previews, data.classes)
        parts += ["## Predictions", "![Input, truth and prediction](predictions.png)"]
    if views := _numbered(run.views):
        images["inside.png"] = pictures.inside(views)
        parts += ["## Inside the network", "![What the network makes of one sample](inside.png)"]
    if run.history.exists():
        history = records.read_json(run.history)
        images["curves.png"] = plots.curves(
            history["curve"], history.get("validation", ()), tasks.named(data.task).COLUMNS
        )
        parts += ["## Training", text.bullets(_training(history)), "![Curves](curves.png)"]
    protocol = scores["protocol"]
    method = [
        f"Scored: {protocol['scored']} of {', '.join(protocol['splits'])} "
        f"({scores['scored']:,}, in {scores['clouds']:,} clouds).",
        protocol["method"],
        protocol["averaging"],
        f"Weights: {protocol['checkpoint']}.",
        *data.notes,
    ]
    parts += ["## Protocol", text.bullets(method)]
    parts += ["## Notes on the network and recipe", text.bullets(scores["readings"])]
    contents = {run.path / name: image for name, image in images.items()}
    files.write_all(
        {**contents, run.report: "\n\n".join(parts) + "\n"}, overwrite, presumed_ours=True
    )


def _title(run: records.Run) -> str:
    card = run.card
    source = f"the generated {card.data.dataset} sample" if card.data.sample else card.data.dataset
    splits = ", ".join(card.recipe.test_splits)
    return f"{card.model_name} on {source} ({splits}), {card.recipe.name} recipe"


def _headline(run: records.Run, scores: dict[str, Any]) -> text.Cells:
    columns, printed = tasks.named(run.card.data.task).COLUMNS, published.rows_for(run.card)
    lines = {"This run" if scores.get("scored_as_new", True) else "On its training data": scores}
    if "voted" in scores:
        lines["This run, with voting"] = scores["voted"]
    cells = [["", *columns.values()]]
    cells += [[label, *(text.number(own.get(k)) for k in columns)] for label, own in lines.items()]
    for name, values, _ in printed:
        cells.append([name, *(text.number(values.get(key)) for key in columns)])
        if scores["comparable"]:
            gaps = (scores[key] - values[key] if key in values else None for key in columns)
            cells.append(["Difference", *(text.number(gap, signed=True) for gap in gaps)])
    return cells


def _remarks(scores: dict[str, Any]) -> list[str]:
    remarks = []
    if seen := scores.get("trained_on"):
        names = f"{len(seen):,} of the clouds ({converter.some(seen)})"
        remarks.append(
            f"The model was trained on {names}, so they are left out."
            if scores["scored_as_new"]
            else "The model was trained on all these clouds, in this run or one that it began "
            "from: the scores say nothing of new ones."
        )
    if unknown := scores.get("unknown_classes"):
        remarks.append(f"The model does not know {', '.join(unknown)}, so that is not scored.")
    if called := scores.get("unscored"):
        count = sum(called.values())
        most = sorted(called.items(), key=lambda pair: -pair[1])[:5]
        shares = ", ".join(f"{name} ({own / count:.0%})" for name, own in most)
        remarks.append(
            f"Not scored: {count / (count + scores['scored']):.1%} of the data, which has no class "
            f"of the model's. It called that {shares}."
        )
    if scores.get("miou_present", scores["miou"]) != scores["miou"]:
        remarks.append(f"mIoU over the classes in the truth: {scores['miou_present']:.2f}.")
    if scores["model_changes"]:
        remarks.append(
            f"The network is not in its main form: {', '.join(scores['model_changes'])}."
        )
    return remarks


def _by_class(run: records.Run, scores: dict[str, Any]) -> text.Cells:
    task, printed = tasks.named(run.card.data.task), published.own_values(run.card)
    columns = {title: scores[key] for key, title in task.BY_CLASS.items()}
    if printed.keys() & scores["iou"].keys() and not scores["sample"]:
        columns["Published IoU"] = printed
    rows = [[name, *(text.number(c.get(name)) for c in columns.values())] for name in scores["iou"]]
    return [["Category" if task.BY_CATEGORY else "Class", *columns], *rows]


def _numbered(path: Path) -> list[records.Arrays]:
    """The groups of a file whose arrays are named `NUMBER/NAME`."""
    groups: dict[str, records.Arrays] = {}
    for key, array in records.read_arrays(path).items() if path.exists() else ():
        number, name = key.split("/")
        groups.setdefault(number, {})[name] = array
    return [groups[number] for number in sorted(groups, key=int)]


def _training(history: dict[str, Any]) -> list[str]:
    pace = f", {history['step_ms']:.1f} ms each with input" if history["step_ms"] else ""
    kernels = "compiled ops" if history["compiled_ops"] else "plain-TensorFlow ops"
    return [
        f"{history['steps']:,} updates ({history['epochs']:.1f} epochs){pace}.",
        f"{history['weights']:,} trainable weights.",
        f"{history['device']}; {history['software']}; {kernels}{', XLA' * history['xla']}.",
    ]
