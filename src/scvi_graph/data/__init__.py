"""Counts, covariates and gene names out of an AnnData."""

from scvi_graph.data._counts import get_counts, read_annotations
from scvi_graph.data._fields import known_genes, known_names
from scvi_graph.data._fingerprint import Fingerprint
from scvi_graph.data._gene_names import GeneNames, shown_names
from scvi_graph.data._genes import gene_columns, gene_positions, list_some, reindex_genes
from scvi_graph.data._labels import UNASSIGNED
from scvi_graph.data._manager import CellManager, Data, check_and_register
