# Zensical builds the manual from this file.
site_name: jaxlogit
theme:
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            extensions: [docs/render_examples.py]
            # The renderer cannot see generated constructors. tests/test_help.py checks the arguments instead.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Quick start: index.md
  - Influence functions: influence.md
  - The default estimator: default.md
  - Choosing an estimator: estimators.md
  - More than two classes: classes.md
  - The lasso and the elastic net: lasso.md
  - Formulas and scikit-learn: interfaces.md
  - Tests, effects and errors: inference.md
  - Data frames: frames.md
  - Research tools: research.md
  - Tutorials:
      - From a messy frame to a report: tutorials/report.md
      - Differentiate through a fit: tutorials/differentiate.md
      - A robust probe on corrupted digits: tutorials/probe.md
      - Tune a robust sparse fit: tutorials/sparse.md
      - A large influence surface: tutorials/surface.md
      - Write your own estimator: tutorials/own-estimator.md
      - Influence away from the normal model: tutorials/populations.md
      - Check autodiff against a closed form: tutorials/closed-form.md
  - Mathematics: mathematics.md
  - Precision, failure and limits: failure.md
  - Performance: performance.md
  - The papers: papers.md
  - Coming from R: from-r.md
  - API reference: api.md
  - Architecture: architecture.md
