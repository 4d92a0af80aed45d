"""One model of a table (`parts`), and a module that renders it for each kind of output (`as_*`).

rich, jinja2 and pandas are imported only when their renderer is used.
"""
