"""What a model consists of besides its weights. Both parts are saved, and neither holds anything of one cell."""

from dataclasses import dataclass

import numpy as np

from scvi_graph.clustering import Hierarchy
from scvi_graph.data._design import Design
from scvi_graph.model._novelty import Typicality
from scvi_graph.module import Sizes
from scvi_graph.preprocessing import N_PROTEIN_PCS, Preprocessor
from scvi_graph.settings import Settings
from scvi_graph.train import Landmarks, input_width


@dataclass(frozen=True)
class Blueprint:
    """What is known before training.

    Attributes
    ----------
    genes
        Positions of the user's own genes, if they gave any.
    n_reference_categories
        For a query: `design.n_categories` of its reference.
    """

    preset: str
    settings: Settings
    n_clusters: int | None
    genes: np.ndarray | None
    design: Design
    n_reference_categories: tuple[int, ...] | None = None

    @property
    def sizes(self) -> Sizes:
        """The module's widths."""
        settings, design = self.settings, self.design
        n_genes = min(settings.n_genes, len(design.gene_names)) if self.genes is None else len(self.genes)
        return Sizes(
            n_input=input_width(settings, n_genes, N_PROTEIN_PCS if design.protein_names else 0),
            n_genes=n_genes,
            n_proteins=len(design.protein_names),
            n_categories=design.n_categories,
            max_leaves=max(settings.n_leaves, 2 * (self.n_clusters or 0)),
        )


@dataclass(frozen=True)
class Fitted:
    """What training found.

    Attributes
    ----------
    names
        Of the clusters at the chosen level.
    """

    preprocessor: Preprocessor
    landmarks: Landmarks
    hierarchy: Hierarchy
    typicality: Typicality
    names: tuple[str, ...]
