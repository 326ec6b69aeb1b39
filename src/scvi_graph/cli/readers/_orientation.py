"""Tell from a table's names whether its rows or its columns are the genes."""

import re
from collections.abc import Sequence

from scvi_graph.cli.readers._annotations import listed

__all__ = ["CELL_HEADING", "GENE_HEADING", "has_genes_in_rows"]

GENE_HEADING = re.compile(r"#?(gene|feature|symbol|ensembl|entrez)s?([ _.]?(gene|id|name|symbol)s?)*", re.IGNORECASE)
CELL_HEADING = re.compile(r"#?(cell|barcode)s?([ _.]?(id|name|barcode)s?)?", re.IGNORECASE)

# Identifiers, and large families of symbols that no one would use for a cell or a well.
_GENE = re.compile(
    r"ENS[A-Z]*G\d{6,}.*|FBgn\d+|WBGene\d+|AT[1-5CM]G\d{5}|Y[A-P][LR]\d{3}[WC]|gene[ _.-]?\d+|"
    r"M?RP[LS][-P]?\d+[A-Z]?|MT[-.](ND|CO|ATP)\d|SLC\d+A\d+|(ZNF|ZFP|TMEM|CCDC|CXCL|CCL|KRT|LINC|S100A|MS4A)\d+|"
    r"COL\d+A\d|HLA[-.]\w+|\w+Rik|CD3[DEG]|CD(8|79)[AB]|ACTB|GAPDH|MALAT1|B2M|LYZ2?|NKG7|PTPRC|VIM|EPCAM",
    re.IGNORECASE,
)
_CELL = re.compile(r"[ACGTN]{8}|(?i:cell)[ _.-]?\d|^(SRR|ERR|GSM)\d{5}")
_FEWEST_UNRECOGNISED_GENES = 100


def has_genes_in_rows(corner: str, rows: Sequence[str], columns: Sequence[str]) -> bool:
    """Decide by the names, or else by the heading in the corner. The shape proves nothing: either can be longer."""
    row_kind, column_kind = _likeness_to_genes(rows), _likeness_to_genes(columns)
    # A transposed table often keeps its old corner, so the names come first.
    lead = row_kind - column_kind or bool(GENE_HEADING.fullmatch(corner)) - bool(CELL_HEADING.fullmatch(corner))
    if lead == 0:
        raise ValueError(
            f"its rows ({listed(rows, 2)}) or its columns ({listed(columns, 2)}) could be the genes. "
            "Say which: --genes-in rows or --genes-in columns."
        )
    if lead < 0 and column_kind < 1 and len(columns) < _FEWEST_UNRECOGNISED_GENES:
        raise ValueError(
            f"its rows are cells, but {listed(columns, 3)} do not look like genes. If they describe the cells, "
            "pass this file as --metadata; if they are genes, pass --genes-in columns."
        )
    return lead > 0


def _likeness_to_genes(names: Sequence[str]) -> int:
    """Give 1 for genes, -1 for cells and 0 for names that could be either."""
    if sum(1 for name in names if _CELL.search(name)) > len(names) / 2:
        return -1
    return int(sum(1 for name in names if _GENE.fullmatch(name)) > len(names) / 200)
