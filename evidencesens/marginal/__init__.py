"""ln B from the marginal likelihood of the one to three parameters that a change of prior touches.

Start at `integral`. It integrates on the quadrature `nodes`, asks `subspace` which of them lie among the rows, and
takes the marginal likelihood there from `position_fit` and `value_fit`, in `windows` no wider than `sharpness` allows.
`moved_rows` makes the posterior under the new prior, along the regressions of `other_columns`.
"""
