"""From rows to moments, in one pass. `sums` has the numbers; the others add names and levels."""
