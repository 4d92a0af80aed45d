"""Many chains and many questions, from one file to one table.

`plan` turns the file into the `questions` for each chain, `executors` runs them, and `batch` keeps the journal and
writes the table.
"""
