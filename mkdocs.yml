site_name: coverset
site_description: Intervals and label sets with a finite-sample guarantee
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
nav:
  - index.md
  - guarantees.md
  - Predict:
      - scores.md
      - estimators.md
      - builtin-model.md
      - schemes.md
      - command-line.md
  - Check:
      - audit.md
      - conditional.md
      - plan.md
  - When data shifts:
      - shift.md
      - online.md
      - monitoring.md
  - Beyond intervals:
      - distributions.md
      - probabilities.md
      - risk.md
      - multi-output.md
      - outliers.md
  - Any size:
      - scale.md
      - tensors.md
      - limits.md
  - Reference:
      - api.md
      - file-format.md
      - migration.md
      - benchmarks.md
      - contributing.md
