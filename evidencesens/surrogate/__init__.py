"""A stand-in for ln L that is fitted to the rows, and its integral against a prior that the rows do not cover.

Read the modules in this order:

- `terms` and `polynomial`: a smooth function of the sampled parameters, from its values on the rows;
- `stand_ins`: unlike polynomials for ln L, and one for each derived column;
- `chart`, `proposal` and `integration`: the integral of any cheap ln L against a prior;
- `hidden_rows`: the stand-ins refitted towards one question, and tested on the outer rows in that direction;
- `extrapolation`: ln of the integral, with its error, or the reason why there is none.
"""
