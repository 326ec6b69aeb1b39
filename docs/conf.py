"""Sphinx's settings. The build needs no network."""

from importlib.metadata import version as installed_version

project = "scvi-graph"
author = "The scvi-graph developers"
copyright = author
release = version = installed_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "sphinx_book_theme"
html_title = project
