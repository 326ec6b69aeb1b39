"""Tell from a table's names what is a gene, what is a cell, and what only describes them."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from scvi_graph.io._columns import listed

GENE_HEADING = re.compile(r"#?(gene|feature|symbol|ensembl|entrez)s?([ _.]?(gene|id|name|symbol)s?)*", re.IGNORECASE)
CELL_HEADING = re.compile(r"#?(cell|barcode)s?([ _.]?(id|index|name|barcode)s?)?", re.IGNORECASE)
# Spreadsheets' sums, and the tallies that HTSeq and STAR list among the genes.
TOTAL = re.compile(r"(grand )?totals?:?|sum|__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)", re.IGNORECASE)
# Headings under which numbers are not counts: featureCounts' coordinates, and the usual facts about cells.
ANNOTATION = re.compile(
    r"chr|start|end|strand|length|id|index|batch|donor|sample|label|(assigned_|seurat_)?clusters?|cell[ _.]?type|"
    r"n_?(counts|genes|umi)|total_counts|n(Count|Feature)_\w+|(leiden|louvain|umap|tsne|percent|pct_|\w+_snn_res).*|"
    r"fov|age|sex|day|time(point)?|patient|plate|replicate|condition|area|volume|\w+[ _.]score",
    re.IGNORECASE,
)

# Identifiers, and large families of symbols that no one would use for a cell or a well.
_GENE = re.compile(
    r"ENS[A-Z]*G\d{6,}.*|FBgn\d+|WBGene\d+|AT[1-5CM]G\d{5}|Y[A-P][LR]\d{3}[WC]|gene[ _.-]?\d+|"
    r"M?RP[LS][-P]?\d+[A-Z]?|MT[-.](ND|CO|ATP)\d|SLC\d+A\d+|(ZNF|ZFP|TMEM|CCDC|CXCL|CCL|KRT|LINC|S100A|MS4A)\d+|"
    r"COL\d+A\d|HLA[-.]\w+|\w+Rik|CD3[DEG]|CD(8|79)[AB]|ACTB|GAPDH|MALAT1|B2M|LYZ2?|NKG7|PTPRC|VIM|EPCAM",
    re.IGNORECASE,
)
_CELL = re.compile(r"[ACGTN]{8}|(?i:cell)[ _.-]?\d|^(SRR|ERR|GSM)\d{5}")
_WORD = re.compile(r"[a-z][a-z_. ]+")
_FEWEST_UNRECOGNISED_GENES = 100
_LARGEST_SHARE_OF_ANNOTATIONS = 0.05


def has_genes_in_rows(corner: str, rows: Sequence[str], columns: Sequence[str]) -> bool:
    """Decide by the names, or else by the heading in the corner. The shape proves nothing: either can be longer."""
    row_kind, column_kind = _likeness_to_genes(rows), _likeness_to_genes(columns)
    # A transposed table often keeps its old corner, so the names come first.
    lead = row_kind - column_kind or bool(GENE_HEADING.fullmatch(corner)) - bool(CELL_HEADING.fullmatch(corner))
    if lead == 0:
        raise ValueError(
            f"its rows ({listed(rows, 2)}) or its columns ({listed(columns, 2)}) could be the genes. "
            "Say which: `genes_in='rows'` or `genes_in='columns'`."
        )
    if lead < 0 and column_kind < 1 and len(columns) < _FEWEST_UNRECOGNISED_GENES:
        raise ValueError(
            f"its rows are cells, but {listed(columns, 3)} do not look like genes. If they describe the cells, "
            "pass this file as `metadata`; if they are genes, pass `genes_in='columns'`."
        )
    return lead > 0


def _likeness_to_genes(names: Sequence[str]) -> int:
    """Give 1 for genes, -1 for cells and 0 for names that could be either."""
    if sum(1 for name in names if _CELL.search(name)) > len(names) / 2:
        return -1
    return int(sum(1 for name in names if _GENE.fullmatch(name)) > len(names) / 200)


def find_annotations(counts: sparse.csr_matrix, names: Sequence[str]) -> np.ndarray:
    """Mark the supposed genes, at either end of a table, that are named or valued unlike nearly all of the others."""
    n_fractions = np.bincount(counts.indices[counts.data % 1 != 0], minlength=len(names))
    is_word = np.array([bool(_WORD.fullmatch(name)) for name in names])
    is_odd = np.array([bool(ANNOTATION.fullmatch(name)) for name in names])
    if np.mean([name.islower() for name in names]) < _LARGEST_SHARE_OF_ANNOTATIONS:
        is_odd |= is_word
    if np.mean(n_fractions > 0) < _LARGEST_SHARE_OF_ANNOTATIONS:
        is_odd |= n_fractions > counts.shape[0] / 2
    return np.logical_and.accumulate(is_odd) | np.logical_and.accumulate(is_odd[::-1])[::-1]
