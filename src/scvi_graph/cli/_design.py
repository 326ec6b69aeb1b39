"""Which columns are the batches, samples and conditions, from the options and the sample sheet."""

import logging
from argparse import Namespace
from dataclasses import replace
from typing import cast

import pandas as pd
from anndata import AnnData

from scvi_graph.io._columns import listed
from scvi_graph.io._read import INPUT_KEY
from scvi_graph.report import Comparison
from scvi_graph.tl._samples import NotComparableError

logger = logging.getLogger(__name__)

_COMPARING = ("pair_key", "adjust_for", "adjust_for_continuous")
_NAMING_COLUMNS = ("continuous_covariate_keys", "train_labels", "sample_key", "condition_key", *_COMPARING)


def take_keys_from_sheet(args: Namespace, sheet: pd.DataFrame) -> None:
    """Let the sheet's columns stand for the options that were not given."""
    for name in ("batch", "sample"):
        if name in sheet and getattr(args, f"{name}_key") is None:
            setattr(args, f"{name}_key", name)
    if args.condition_key is None and "condition" in sheet and sheet["condition"].nunique() > 1:
        args.condition_key = "condition"


def named_columns(args: Namespace) -> dict[str, str]:
    """Give the columns that options name, other than the batches and known labels, each with its option."""
    values = {f"--{name.replace('_', '-')}": getattr(args, name) or [] for name in _NAMING_COLUMNS}
    return {key: option for option, keys in values.items() for key in ([keys] if isinstance(keys, str) else keys)}


def check_columns(obs: pd.DataFrame, args: Namespace) -> None:
    """Refuse an option that names a column which the cells lack."""
    if args.unlabeled_category is not None and args.train_labels is None:
        raise ValueError("--unlabeled-category describes the labels to learn. Add --train-labels.")
    for key, option in named_columns(args).items():
        if key not in obs:
            raise ValueError(f"{option} {key!r} is not a column about the cells; they have: {listed(obs, 30)}.")


def plan_comparison(
    adata: AnnData, args: Namespace, batch_key: str | None, sample_key: str | None
) -> Comparison | None:
    """Give the comparison that was asked for. One that cannot be made is refused now, before any training."""
    if args.condition_key is None:
        if args.contrast or any(getattr(args, name) for name in _COMPARING):
            raise ValueError("--contrast, --pair-key and --adjust-for describe a comparison. Add --condition-key.")
        return None
    if sample_key is None:
        raise ValueError("Conditions are compared with samples as the replicates. Name their column with --sample-key.")
    covariates = args.adjust_for or (), args.adjust_for_continuous or ()
    comparison = Comparison(args.condition_key, sample_key, args.contrast, args.pair_key, *covariates)
    comparison.check(adata)
    replicates = cast(pd.DataFrame, adata.obs).groupby([sample_key, args.condition_key], observed=True)
    for key in args.adjust_for or ():
        if replicates[key].first().is_unique:
            raise ValueError(
                f"--adjust-for {key!r} has another value in each sample, and so is no category. "
                "If it is a measurement, pass it to --adjust-for-continuous."
            )
    # Inputs are only a guess at the batches. A real batch is a covariate if it holds several whole samples.
    if args.adjust_for is not None or batch_key in (None, INPUT_KEY, args.pair_key, sample_key, args.condition_key):
        return comparison
    if replicates[batch_key].nunique().max() > 1 or replicates[batch_key].first().is_unique:
        return comparison
    comparison = replace(comparison, categorical_covariate_keys=[str(batch_key)])
    try:
        comparison.check(adata)
    except NotComparableError as error:
        error.add_note("To leave the batch out of the comparison, pass --adjust-for with no column.")
        raise
    logger.info(f"The comparison is adjusted for {batch_key!r}.")
    return comparison
