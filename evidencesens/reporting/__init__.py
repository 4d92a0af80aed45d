"""What people read: a view of each result, the report, and the figures.

A `*_view` function lays a result out in the parts of `evidencesens.tables`, and knows nothing of how they are drawn.
The report is `summary` and `conclusions` (its sentences),
 `contents` (its tables), `figures`, and `appendix`, which writes them.
"""
