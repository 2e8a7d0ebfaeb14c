"""From moments to a model, and what a model or its moments give without the rows."""
