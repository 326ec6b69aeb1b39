"""Find the lists of genes and cells that belong to a Matrix Market file, by the words in the files' names."""

import re
from pathlib import Path

GENE_WORDS, CELL_WORDS = ("features", "genes", "cols"), ("barcodes", "rows", "cells", "metadata")

_MATRIX = re.compile(r"[^.].*\.mtx(\.gz)?", re.IGNORECASE)
_LIST = re.compile(r"[^.].*\.(tsv|txt|csv)(\.gz)?", re.IGNORECASE)
_ENDING = re.compile(r"\.\w+(\.gz)?$")
# STARsolo and kallisto|bustools write several matrices, counted in different ways, for one pair of lists.
_VARIANT = re.compile(r"uniqueandmult-\w+|(?<=_genes)\.(total|mature|nascent|ambiguous|cell|nucleus)$")
_GENERIC_WORDS = {*GENE_WORDS, *CELL_WORDS, "matrix", "count", "counts", "dge", "all", "cell", ""}


def matrices_in(folder: Path) -> list[Path]:
    """List a folder's matrices, without those that count the same cells in another way."""
    found = sorted(file for file in folder.iterdir() if _MATRIX.fullmatch(file.name))
    usual = [file for file in found if not _VARIANT.search(_stem(file)) or _stem(file).endswith(".total")]
    return usual or found


def list_beside(matrix: Path, words: tuple[str, ...]) -> Path:
    """Give the list whose name has one of `words`, and is otherwise that of the matrix."""
    files = sorted(file for file in matrix.parent.iterdir() if _LIST.fullmatch(file.name))
    lists = [file for word in words for file in files if _last_telling_word(file) == word]
    own = [file for file in lists if _sample_words(file) == _sample_words(matrix)]
    # On GEO, one list of genes often serves the whole series.
    shared = [file for file in lists if words == GENE_WORDS and re.match(r"GSE\d|features\.|genes\.", file.name)]
    if not own and len(shared) != 1:
        raise ValueError(f"{matrix.name} needs its names beside it, in a file such as {words[0]}.tsv.")
    return (own or shared)[0]


def _stem(file: Path) -> str:
    return _ENDING.sub("", file.name.lower())


def _words(file: Path) -> list[str]:
    return re.split(r"[_.-]", _VARIANT.sub("", _stem(file)))


def _last_telling_word(file: Path) -> str | None:
    return next((word for word in reversed(_words(file)) if word in (*GENE_WORDS, *CELL_WORDS)), None)


def _sample_words(file: Path) -> list[str]:
    return [word for word in _words(file) if word not in _GENERIC_WORDS]
