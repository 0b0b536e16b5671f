"""`facefront predict`."""

from typing import Any

import facefront
from facefront.classify.options import PredictOptions
from facefront.cli.command import command_for
from facefront.cli.messages import skipping_unreadable
from facefront.cli.printing import print_csv


@command_for(PredictOptions)
def predict(**options: Any) -> None:
    """Label each row of DATA, and print the labels as CSV."""
    with skipping_unreadable() as on_error:
        columns = facefront.predict(**options, on_error=on_error)
        if options["out"] is None:
            print_csv(list(columns), zip(*columns.values(), strict=True))
