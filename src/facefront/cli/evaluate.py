"""`facefront evaluate`."""

import json
from typing import Annotated

from typer import Option

from facefront.cli import options
from facefront.cli.messages import skipping_unreadable


def evaluate(
    model: options.Model,
    data: options.Data,
    by: Annotated[
        str | None,
        Option("--by", metavar="COLUMN", help="Also score each subgroup that this column names."),
    ] = None,
    label: options.Label = None,
    jobs: options.Jobs = None,
) -> None:
    """Score a model on labelled DATA, and print the figures as JSON."""
    from facefront.files.dataset import Roles
    from facefront.workflows.evaluate import evaluate_classifier
    from facefront.workflows.predict import load_classifier

    classifier = load_classifier(model, jobs)
    dataset = classifier.inputs.read(data, Roles(label=label))
    with skipping_unreadable() as on_error:
        result = evaluate_classifier(classifier, dataset, by=by, jobs=jobs, on_error=on_error)
        print(json.dumps(result, indent=2, ensure_ascii=False))
