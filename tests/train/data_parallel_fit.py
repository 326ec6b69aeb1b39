"""A user's script: `python data_parallel_fit.py SCENARIO MODEL...`. It writes what happened to the working folder."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch
from lightning import Callback
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import scvi_graph


class Witness(Callback):
    """Writes down each rank's cells and final weights."""

    def __init__(self, name):
        self.name, self.cells = name, []

    def on_train_batch_start(self, trainer, plan, batch, step):
        self.cells.append(batch["positions"].tolist())

    def on_fit_end(self, trainer, plan):
        seen = {
            "cells": self.cells,
            "weights": plan.module.state_dict(),
            "labels": plan.state.clusters.labels.tolist(),
        }
        torch.save(seen, f"{self.name}-rank{trainer.global_rank}.pt")


class Mishap(Callback):
    """Spoils rank 1's weights, or interrupts the calling process alone."""

    def __init__(self, kind):
        self.kind = kind

    def on_train_batch_start(self, trainer, plan, batch, step):
        if (trainer.global_rank, trainer.current_epoch, step) != (1, 4, 0):
            return
        if self.kind == "nan":
            plan.module.decoder.first.weight.data.fill_(torch.nan)
        else:
            os.kill(os.getppid(), signal.SIGINT)
            signal.pause()


def new_model(name, **settings):
    adata = scvi_graph.datasets.simulate(600, 150, 4, n_batches=2, batch_effect=0.2)
    model_class = getattr(scvi_graph, name)
    model_class.setup_anndata(adata, batch_key="batch")
    return model_class(adata, 4, batch_size=50, pretrain_steps=60, finetune_steps=12, **settings)


def agreement(model):
    return float(adjusted_rand_score(model.adata.obs["cell_type"], model.predict()))


def fit(name, settings, **options):
    model = new_model(name, **settings)
    model.train(accelerator="cpu", callbacks=[Witness(name)], snapshot_every=5, **options)
    if model.trainer.is_global_zero:
        model.save(name, save_anndata=True)
        alone = new_model(name, **settings)
        alone.train(accelerator="cpu", devices=1, num_nodes=1)
        outcome = {"agreement": agreement(model), "alone": agreement(alone), "labels": model.predict().tolist()}
        torch.save(outcome | {"history": list(model.history), "snapshots": list(model.snapshots)}, f"{name}.pt")


def survive_mishaps(name):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job started in the background ignores Ctrl-C.
    model, caught = new_model(name), []
    options = {"accelerator": "cpu", "devices": 2, "checkpoint_dir": "checkpoints", "checkpoint_interval": 0}
    for kind in ("nan", "interrupt"):
        try:
            model.train(callbacks=[Mishap(kind)], **options)
        except (FloatingPointError, KeyboardInterrupt) as error:
            caught.append(f"{type(error).__name__}: {error}")
        for rank in multiprocessing.active_children():
            rank.join(20)
        caught.append(f"trained: {model.is_trained}, running: {len(multiprocessing.active_children())}")
    model.train(callbacks=[Witness("resumed")], **options)
    new_model(name).train(accelerator="cpu", devices=2, callbacks=[Witness("straight")])
    Path("caught.txt").write_text("\n".join(caught))


if __name__ == "__main__":
    scenario, *names = sys.argv[1:]
    for name in names:
        if scenario == "script":
            fit(name, {}, devices=2)
        elif scenario == "threads":
            torch.set_num_threads(2)
            with threadpool_limits(2, "openmp"):
                new_model(name).train(2, accelerator="cpu")
                torch.rand(2_000_000).exp().sum()
                fit(name, {"preset": "paper", "lr": 5e-3}, devices=2, early_stopping=True, validation_size=1 / 6)
        elif scenario == "spawn":
            fit(name, {}, devices=2, strategy="ddp_spawn")
        elif scenario == "launched":
            fit(name, {})
        else:
            survive_mishaps(name)
