"""Tests, robust standard errors and diagnostics. `Model` and `fit` load each part on first use.

From the moments alone:    hypotheses (text to a matrix), f_tests, nesting, inflation
From a second pass:        residuals (the pass itself), robust (with scores and clusters), diagnosis

Everything is worked in whitened coordinates, z = [1, x] T, in which XᵀWX is the identity.
"""
