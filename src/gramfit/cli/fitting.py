"""`gramfit fit`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import gramfit
from gramfit.cli.commands import given, open_data, refuse_overwriting
from gramfit.cli.terminal import Remarks, print_json
from gramfit.errors import GramfitError

if TYPE_CHECKING:
    from argparse import Namespace


def fit(arguments: Namespace, remarks: Remarks) -> None:
    if (arguments.y is None) == (arguments.formula is None):
        raise GramfitError("give either the response with -y, or a formula with -f")
    refuse_overwriting(arguments.files, arguments.save)
    y = arguments.formula or (arguments.y[0] if len(arguments.y) == 1 else arguments.y)
    options = given(arguments, "x", "weights", "intercept", "ridge", "missing", "threads")
    model = gramfit.fit(open_data(arguments), y, **options)
    if arguments.save:
        model.save(arguments.save)
    if arguments.json:
        print_json(model.to_dict())
    else:
        print(model.summary(arguments.level, notes=False))
    remarks.note(model.notes)
