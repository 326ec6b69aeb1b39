"""The graph sampler, the data module and the training plan."""

from scvi_graph.train._callbacks import Resumable
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._devices import Devices
from scvi_graph.train._inference import assign, attention_weights, embed, evaluating
from scvi_graph.train._nodes import Landmarks, Nodes, input_width
from scvi_graph.train._plan import GraphTrainingPlan, Progress
from scvi_graph.train._pool import POOL_ENTRIES, Pool
from scvi_graph.train._runner import quietly, run, trainer_options
from scvi_graph.train._schedule import Schedule
from scvi_graph.train._self_training import gather_evidence, settle_head

__all__ = [
    "POOL_ENTRIES",
    "Devices",
    "GraphDataModule",
    "GraphTrainingPlan",
    "Landmarks",
    "Nodes",
    "Pool",
    "Progress",
    "Resumable",
    "Schedule",
    "assign",
    "attention_weights",
    "embed",
    "evaluating",
    "gather_evidence",
    "input_width",
    "quietly",
    "run",
    "settle_head",
    "trainer_options",
]
