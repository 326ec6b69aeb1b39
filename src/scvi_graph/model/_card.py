"""The model card that a hub shows, and scvi-tools' metadata."""

import html
import json
import re
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from scvi_graph.data import known_names
from scvi_graph.model._files import CARD_FILE, METADATA_FILE
from scvi_graph.utils.extras import require

_N_GENES_PER_CLUSTER = 5
_LICENSE_IDENTIFIER = re.compile(r"[a-z0-9][a-z0-9.+_-]*")
_MARKUP = re.compile(r"[\\`*_\[\]#|$~]|^[-+=]")

_CARD = """\
---
library_name: scvi-tools
license: "{license}"
tags:
- biology
- genomics
- single-cell
- scvi-graph
- model_cls_name:{name}
---

# {name}: {n_clusters} clusters of {n_cells:,} cells

{description}Trained with scvi-graph {version}, an independent plugin for scvi-tools. Licence: {license}.
{contents}

## Use

```python
from scvi_graph import {name}

reference = {name}.pull_from_hub("owner/repository")
labels = {name}.load_query_data(query, reference).predict_labels()
```

`query` holds raw counts, set up as below. Genes are matched by symbol or Ensembl id. It needs no column of labels,
and its batches may be new.

{setup}
{labels}
## Clusters

{clusters}

## Settings

Preset: {preset}.

{settings}

## Genes

{n_genes:,} of {n_all_genes:,} genes are modelled.

<details><summary>Their names</summary>

{genes}

</details>
{proteins}"""

_LABELS = """
## Labels

The most probable label is the right one for {accuracy:.1%} of held-out cells. They come from the training samples, so
expect less for another donor or protocol.

{table}
"""


def hub_files(
    model: Any, preset: str, sizes: np.ndarray, license: str, description: str | None, has_data: bool
) -> dict[str, str]:
    """Give a trained model's card and metadata, by file name. Names and the description stay plain text."""
    if not isinstance(license, str) or not _LICENSE_IDENTIFIER.fullmatch(license.lower()):
        raise ValueError(f'`license` must be an identifier, such as "cc-by-4.0", "mit" or "other", not {license!r}.')
    ranked = model.rank_genes(len(model.genes)).groupby("cluster", observed=True).head(_N_GENES_PER_CLUSTER)
    clusters = [
        (name, f"{size:,}", ", ".join(ranked.index[ranked["cluster"] == name]))
        for name, size in zip(ranked["cluster"].cat.categories, sizes, strict=True)
    ]
    setup = [(name, value) for name, value in model.registry_["setup_args"].items() if value is not None]
    paragraphs = [_text(part) for part in re.split(r"\n\s*\n", description or "") if part.strip()]
    proteins = known_names(model.registry_, "proteins")
    card = _CARD.format(
        name=type(model).__name__,
        license=license.lower(),
        version=version("scvi-graph"),
        n_clusters=len(sizes),
        n_cells=sizes.sum(),
        description="".join(f"{paragraph}\n\n" for paragraph in paragraphs),
        contents="The model was saved with its cells." if has_data else "The model was saved without its cells.",
        setup=_table(("Argument", "Value"), setup) if setup else "The counts are in `X`, and there are no batches.",
        clusters=_table(("Cluster", "Cells", "Top genes"), clusters),
        labels=_labels(model.label_summary()),
        preset=_text(preset),
        settings=_table(("Setting", "Value"), list(asdict(model.settings).items())),
        n_genes=len(model.genes),
        n_all_genes=len(known_names(model.registry_)),
        genes=_text(", ".join(model.genes)),
        proteins=f"\n## Proteins\n\n{_text(', '.join(proteins))}\n" if proteins else "",
    )
    versions = version("scvi-tools"), version("anndata")
    metadata = require("scvi.hub", "hub").HubMetadata(*versions, type(model).__name__, model_parent_module="scvi_graph")
    return {CARD_FILE: card, METADATA_FILE: json.dumps(asdict(metadata), indent=4)}


def _labels(summary: pd.DataFrame) -> str:
    if summary.empty:
        return ""
    rows = [(label, f"{size:,}", f"{accuracy:.1%}") for label, size, accuracy in summary.itertuples()]
    overall = np.average(summary["accuracy"], weights=summary["n_cells"])
    return _LABELS.format(accuracy=overall, table=_table(("Label", "Cells", "Accuracy"), rows))


def _table(header: tuple[str, ...], rows: list) -> str:
    lines = [header, ("---",) * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: object) -> str:
    """Escape a value for one line of Markdown, in ASCII, because scvi-tools reads cards in the locale's encoding."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
    return html.escape(escaped, quote=False).encode("ascii", "xmlcharrefreplace").decode()
