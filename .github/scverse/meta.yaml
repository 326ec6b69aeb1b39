# For packages/scvi-graph/ in scverse/ecosystem-packages. Whoever submits it adds the fields that depend on where
# the project is hosted: project_home, documentation_home, tutorials_home and contact.
name: scvi-graph
description: |
  Graph autoencoders (scMGCA and ZIGACL) that turn raw single-cell counts into a batch-corrected embedding and
  clusters. An independent plugin for scvi-tools that works on AnnData and MuData.
install:
  pypi: scvi-graph
primary_category: scRNA-seq
tags:
  - data integration
  - cell-type annotation
  - deep learning
license: BSD-3-Clause
language: Python
version: 0.3.0
test_command: pip install ".[test]" && pytest
