"""New cells beside a reference: which of its kinds of cell they are, what their batch adds, and their labels."""

from scvi_graph.mapping._classifier import Classifier, training_rows
from scvi_graph.mapping._comparison import Comparison
from scvi_graph.mapping._label_scores import LabelScores
from scvi_graph.mapping._reference import Reference
