"""Each module is an experiment, and lists its parts in `STUDIES`."""

NAMES = (
    "quality",
    "ablations",
    "robustness",
    "marks",
    "denoising",
    "batches",
    "mapping",
    "proteins",
    "conditions",
    "speed",
    "scale",
    "timings",
)
