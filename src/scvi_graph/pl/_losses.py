from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from scvi_graph.pl._canvas import INK, get_panels
from scvi_graph.tl._docs import with_shared_parameters

_TOTAL = "train_loss"
_SELF_TRAINING = "cluster_loss_train"


@with_shared_parameters
def losses(
    history: Mapping[str, pd.DataFrame], keys: Sequence[str] | None = None, *, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw each loss by epoch, on a scale of its own. Self-training epochs are shaded.

    Parameters
    ----------
    history
        `model.history`.
    keys
        The entries to draw; by default all with "loss" in their name, the total first.
    """
    if not history:
        raise ValueError("The history is empty. Train the model first.")
    curves = {key: frame.iloc[:, 0].dropna().astype(float) for key, frame in history.items()}
    if keys is None:
        keys = [key for key, curve in curves.items() if "loss" in key and len(curve)]
        keys.sort(key=lambda key: (key != _TOTAL, key == _SELF_TRAINING))
    keys = [keys] if isinstance(keys, str) else keys
    if not keys or not set(keys) <= set(curves):
        raise ValueError(f"`keys` must be among {list(curves)}, not {list(keys)}.")

    last = max(curve.index.max() for curve in curves.values() if len(curve))
    figure, panels = get_panels(ax, len(keys), (2.9, 2.7))
    for key, panel in zip(keys, panels, strict=True):
        curve = curves[key]
        panel.plot(curve.index, curve.to_numpy(), color=INK, marker="." if len(curve) < 20 else None)
        if len(curves.get(_SELF_TRAINING, ())):
            panel.axvspan(curves[_SELF_TRAINING].index.min() - 0.5, last + 0.5, color="0.92", zorder=0)
        title = "total loss" if key == _TOTAL else key.removesuffix("_train").replace("_", " ")
        panel.set(title=title, xlabel="epoch", xlim=(-0.5, last + 0.5))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure
