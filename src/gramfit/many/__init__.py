"""Many small fits at once, one in each lane of a vector.

stack, windows             without names: the moments of many fits, and solving them
keys, grouping, rolling    from a source to those moments
results, grouped           what the user gets
"""
