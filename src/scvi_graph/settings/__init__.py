"""The settings of each stage, and the presets."""

from scvi_graph.settings._presets import PRESETS, change_settings, choose_settings
from scvi_graph.settings._settings import (
    ClusteringSettings,
    GraphSettings,
    ModuleSettings,
    PreprocessingSettings,
    Settings,
    TrainingSettings,
    is_count,
)
