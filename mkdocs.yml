# The manual. `uv run nox -s docs` builds it. Paths are from the repository's root: see docs/hooks.py.
site_name: Jaxworks
site_dir: build/site
use_directory_urls: false # so that the site opens from a folder, and links are as on GitHub
strict: true
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  /examples/
  /packages/
  LICENSE.*

theme:
  name: material
  font: false # which would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options: { ignore_init_summary: true }

extra:
  reference: # the options of single names, which would clutter their pages on GitHub
    # Only these classes are made by users, so only they show a constructor.
    jaxility.Robot: &made { merge_init_into_class: true, show_if_no_docstring: false }
    jaxility.Composition: *made
    jaxility.Constraint: *made
    jaxility.Cost: *made
    jaxility.Estimator: *made
    jaxility.Gait: *made
    jaxility.Objective: *made
    jaxility.Scenario: *made
    jaxility.Sole: *made
    jaxility.Task: *made
    dextiny.AbstractArray: *made
    # These leave out what every Robot has.
    jaxility.CentroidalRobot: { <<: *made, inherited_members: [neutral] }
    jaxility.ImplicitRobot: &robot
      filters: ["!^_", "!^(name|dynamics|n[xu]|dt|[xu]_m..|discrete|params|soft_limits|quaternions)$",
                "!^((state|input)_names|integrator|substeps|step|implicit|from_.*)$"]
    jaxility.ArticulatedRobot: *robot
    jaxility.manifest.Manifest: { inherited_members: false }

nav:
  - Jaxworks: README.md
  - jaxility:
      - Start:
          - Overview: packages/jaxility/README.md
          - Tutorial: docs/jaxility/tutorial.md
          - docs/gallery.md
          - docs/jaxility/migrating.md
      - Making it work well:
          - docs/jaxility/weights.md
          - docs/jaxility/statuses.md
          - docs/jaxility/in-jax.md
      - Models:
          - docs/jaxility/robots.md
          - docs/jaxility/integrators.md
          - docs/jaxility/learned.md
          - docs/jaxility/lowering.md
      - Problems:
          - docs/jaxility/costs.md
          - docs/jaxility/problems.md
          - docs/jaxility/estimation.md
          - docs/jaxility/legged.md
          - docs/jaxility/hierarchy.md
      - Policies:
          - docs/jaxility/policies.md
          - docs/jaxility/export.md
      - On the machine:
          - docs/jaxility/c-interface.md
          - docs/jaxility/targets.md
          - docs/jaxility/manifest.md
          - docs/jaxility/recorder.md
      - Reference:
          - Python: docs/jaxility/reference.md
          - docs/jaxility/options.md
          - docs/jaxility/commands.md
          - docs/jaxility/solver.md
          - docs/jaxility/acados.md
          - docs/jaxility/mcp.md
          - packages/jaxility/CHANGELOG.md
  - dextiny:
      - Overview: packages/dextiny/README.md
      - Guide: docs/dextiny/guide.md
      - Rules and limits: docs/dextiny/rules.md
      - Reference: docs/dextiny/reference.md
      - packages/dextiny/CHANGELOG.md
  - taxpr:
      - Overview: packages/taxpr/README.md
      - Guide: docs/taxpr/guide.md
      - Rules and limits: docs/taxpr/rules.md
      - Reference: docs/taxpr/reference.md
      - packages/taxpr/CHANGELOG.md
  - ironwood:
      - Overview: packages/ironwood/README.md
      - Guide: docs/ironwood/guide.md
      - Rules and limits: docs/ironwood/rules.md
      - Reference: docs/ironwood/reference.md
      - packages/ironwood/CHANGELOG.md
  - jixp:
      - Overview: packages/jixp/README.md
      - Guide: docs/jixp/guide.md
      - docs/jixp/composing.md
      - Reference: docs/jixp/reference.md
      - packages/jixp/CHANGELOG.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - packages/jaxpr-core/README.md
      - CONTRIBUTING.md
