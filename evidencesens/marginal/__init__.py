"""ln B from the marginal likelihood of the one to three parameters that a change of prior touches.

Start at `integral`. It integrates on the quadrature `nodes`, asks `subspace` which of them lie among the rows, and
takes the marginal likelihood there from `local_fit`. `sharpness` says how wide that fit may be.
`moved_rows` makes the posterior under the new prior, along the regressions of `other_columns`.
"""
