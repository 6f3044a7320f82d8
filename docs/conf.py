"""Builds the manual: uv run --group docs sphinx-build -W docs site"""

project = "dagflow"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = "dagflow"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"  # Docstrings quote code as Markdown does.
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # They name private types. An editor shows them.
autodoc_preserve_defaults = True
autodoc_default_options = {"members": True, "exclude-members": "model_config, model_post_init"}
