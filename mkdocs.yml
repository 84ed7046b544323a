site_name: smallmat
theme:
  name: material
  font: false
nav:
  - index.md
  - conventions.md
  - rotations.md
  - matrices.md
  - cameras.md
  - robots.md
  - migrating.md
  - torch.md
  - jax.md
  - gpu.md
  - fuse.md
  - batches.md
  - deployment.md
  - performance.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_source: false
            show_root_toc_entry: false
            show_bases: false
markdown_extensions:
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
