"""Tests, robust standard errors and diagnostics. `Model` and `fit` load each part on first use.

From the moments alone
    f_tests     `test`, `anova` and `compare`, helped by `hypotheses` and `nesting`
    inflation   `vif`
From a second pass over the rows, made by `residuals` and `screening`
    robust      the `Sandwich` of a fit, by way of `scores`, `reweighting` or `clusters`
    diagnosis   `diagnose`

Everything is worked in whitened coordinates, z = [1, x] T, in which XᵀWX is the identity.
"""
