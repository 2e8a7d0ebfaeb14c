"""From moments to coefficients, for one fit or a stack of them, and from those to rows again."""
