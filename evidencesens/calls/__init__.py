"""A few calls to the user's own likelihood, in place of a rerun.

- `likelihoods`: a function, a Cobaya model or a bilby likelihood, as a function of one row;
- `pool`: the budget, and the calls themselves, in parallel;
- `journal`: the file that keeps each call as it ends;
- `check`: whether the function is the likelihood that the chain was sampled with;
- `rounds` and `ledger`: one chain's points and their values, and the asking for more;
- `guides`, `correction`, `probes`, `tally` and `top_up`: the integral against a new prior;
- `bridge`: ln Z under the original prior, by an estimate that no hole can bias;
- `point_tables`: the same rounds as files, for a likelihood that runs somewhere else.
"""
