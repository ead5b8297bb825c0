site_name: identbox
site_description: Data with exact ground truth for causal representation learning

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  palette: {primary: teal}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

# With --strict, these warnings fail the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-dataset.md
      - tutorials/interventions.md
      - tutorials/own-method.md
      - tutorials/world-model.md
  - Guides:
      - guides/install.md
      - guides/cookbook.md
      - guides/check.md
      - guides/explore.md
      - guides/preview.md
      - guides/generate.md
      - guides/cluster.md
      - guides/resume.md
      - guides/download.md
      - guides/convert.md
      - guides/3dident-family.md
      - guides/load.md
      - guides/gymnasium.md
      - guides/evaluate.md
      - guides/choose-a-score.md
      - guides/counterfactuals.md
      - guides/suites.md
      - guides/paper-table.md
      - guides/export.md
      - guides/blend-scenes.md
      - guides/plugins.md
  - Reference:
      - reference/language.md
      - reference/scenes.md
      - reference/physics.md
      - reference/audit.md
      - reference/verdicts.md
      - reference/metrics.md
      - reference/learners.md
      - reference/suites.md
      - reference/tables.md
      - reference/results.md
      - reference/file-format.md
      - reference/export-formats.md
      - reference/published-datasets.md
      - reference/convert.md
      - reference/performance.md
      - reference/direct-renderer.md
      - reference/api.md
      - glossary.md
