title: The Geometry of Adversarial Examples
author: the advgeom authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, ".*", helpers, tests, "**.ipynb_checkpoints"]
bibtex_bibfiles: [book/reference/references.bib]

execute:
  # Inline mode lets prose quote a cell's result with {eval}. Nothing is cached between builds.
  execute_notebooks: inline
  timeout: 600
  stderr_output: error

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

launch_buttons:
  binderhub_url: ""  # book/_ext/notebooks.py makes the buttons

sphinx:
  local_extensions:
    notebooks: book/_ext
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx_exercise
    - sphinx-mathjax-offline
  config:
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_eval_name_regex: ".+"
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    autodoc_member_order: bysource
    autodoc_typehints: none
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
