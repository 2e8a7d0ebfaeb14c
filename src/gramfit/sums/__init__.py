"""From rows to moments: dense, by category and by group. Each is a reduction on the one pass."""
