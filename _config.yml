title: Metric learning for reinforcement learning
author: The metricrl contributors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", _build, build, dist, notebooks, tests, metricrl, "*.egg-info", README.md, "**/__pycache__"]
bibtex_bibfiles: [book/references.bib]

execute:
  execute_notebooks: inline # {eval} needs a live kernel, and a cache would go stale
  timeout: -1 # a slow machine is no failure
  stderr_output: remove-warn # so that a warning in a cell fails the build

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  favicon: book/_static/favicon.svg
  use_multitoc_numbering: true

launch_buttons:
  notebook_interface: ""
  binderhub_url: ""

sphinx:
  recursive_update: true
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
  local_extensions:
    metricrl_book: book/_ext
  config:
    smartquotes_action: qe  # so that the "--" of a command stays
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_eval_name_regex: ".+"
    nb_merge_streams: true
    myst_heading_anchors: 3
    autodoc_preserve_defaults: true
    autodoc_typehints: none
    autodoc_member_order: bysource
    napoleon_custom_sections: [[Attributes, params_style]]
    napoleon_use_rtype: false
    napoleon_use_param: false
    bibtex_default_style: author_year
    bibtex_reference_style: author_year
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_theme_options:
      navbar_persistent: []
      logo: {text: metricrl}
