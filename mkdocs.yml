site_name: evidencesens
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: "*.py"
hooks: [docs/figures.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_"]
nav:
  - index.md
  - Examples: [tutorial.md, dark-energy.md, inflation.md]
  - Using it: [your-chain.md, recipes.md, verdicts.md, assumptions.md, priors.md, formats.md]
  - Questions: [extrapolation.md, calls.md, reruns.md, pooling.md, sweeps.md, hyper.md, power.md, models.md, report.md, export.md, batches.md]
  - Method: [method.md, estimator.md, audit.md, benchmarks.md]
  - Reference: [api.md, limits.md, store.md, architecture.md]
