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
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            show_bases: false
markdown_extensions:
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
