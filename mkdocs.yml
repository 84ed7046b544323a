site_name: smallmat
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes]
nav:
  - Home: index.md
  - tutorial.md
  - Recipes:
      - recipes/index.md
      - recipes/ros.md
      - recipes/icp.md
      - recipes/ransac.md
      - recipes/two_views.md
      - recipes/bundle_adjustment.md
      - recipes/implicit_gradients.md
      - recipes/inverse_kinematics.md
      - recipes/calibration.md
      - recipes/control.md
      - recipes/filter.md
      - recipes/preintegration.md
      - recipes/one_line.md
      - recipes/splatting.md
      - recipes/skinning.md
      - recipes/depth_warp.md
      - recipes/trajectory.md
  - Guide:
      - conventions.md
      - rotations.md
      - matrices.md
      - cameras.md
      - matches.md
      - robots.md
      - fuse.md
      - batches.md
      - loops.md
      - least_squares.md
      - migrating.md
  - Running it:
      - torch.md
      - jax.md
      - gpu.md
      - deployment.md
      - platforms.md
  - api.md
  - performance.md
  - benchmarks.md
  - accuracy.md
  - architecture.md
exclude_docs: |
  draw.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [functools]  # or a re-export from it cannot be resolved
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
