"""The record of a fit, and what follows from it: statistics, errors, tests and predictions.

Everything is worked in whitened coordinates, z = [1, x] T, in which XᵀWX is the identity.
"""
