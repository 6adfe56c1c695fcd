project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    code-overflow: wrap
    grid:
      body-width: 950px

website:
  title: detkit
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Home
        href: index.ipynb
      - section: The course
        contents: tutorials/*
      - section: Manual
        contents:
          - manual/formats.qmd
          - manual/splits.qmd
          - manual/command_line.qmd
          - manual/labelling.qmd
          - manual/learner.qmd
          - manual/models.qmd
          - manual/answers.qmd
          - manual/deployment.qmd
          - manual/scaling.qmd
          - manual/limits.qmd
          - manual/benchmarks.qmd
      - section: API
        contents: "/[0-9]*.ipynb"
      - section: detkit.data
        contents: data/*
      - section: detkit.formats
        contents: formats/*
      - section: detkit.models
        contents: models/*
      - section: detkit.inference
        contents: inference/*
      - section: detkit.analysis
        contents: analysis/*
      - section: detkit.shipping
        contents: shipping/*
      - section: detkit.training
        contents: training/*
      - section: detkit.labelling
        contents: labelling/*
      - section: detkit.commands
        contents: commands/*
      - section: detkit._support
        contents: support/*
