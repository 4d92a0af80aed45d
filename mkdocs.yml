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
  - Using it: [routes.md, your-chain.md, priors.md, report.md]
  - Past the last row: [extrapolation.md, calls.md, reruns.md]
  - More questions: [sweeps.md, hyper.md, power.md, models.md, pooling.md, batches.md]
  - Method: [assumptions.md, method.md, estimator.md, audit.md, benchmarks.md]
  - Reference: [formats.md, export.md, store.md, api.md, limits.md, architecture.md]
