"""The graph sampler, the data module and the training plan."""

from scvi_graph.train._checkpoints import Checkpoint
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._devices import Devices
from scvi_graph.train._inference import attention_weights, embed, evaluating, log_assignments
from scvi_graph.train._options import TrainingOptions, split_shares, trainer_arguments
from scvi_graph.train._plan import GraphTrainingPlan, QueryTrainingPlan, TrainingState
from scvi_graph.train._runner import quietly, run
from scvi_graph.train._schedule import Schedule
from scvi_graph.train._self_training import settle_head
from scvi_graph.train._training_set import MAX_TRAINING_ENTRIES, TrainingSet
