"""Changing the prior by importance weights, and the gate that says when they can be trusted.

`change` gives each row's ratio of the two priors. `coverage` finds prior mass where there are no rows, with the
likelihood there taken from `extrapolation`. `importance` averages the ratios and passes its diagnostics to `gate`.
"""
