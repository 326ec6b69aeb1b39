"""What `train` takes, records and survives."""

import os
import signal
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from scvi.train import SaveCheckpoint, TrainingPlan
from sklearn.metrics import adjusted_rand_score

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def train(model, *args, **options):
    model.train(*args, **{"accelerator": "cpu", "enable_progress_bar": False} | options)
    return model


def agreement(model):
    return adjusted_rand_score(model.adata.obs["cell_type"], model.predict())


def at_epoch(epoch, act):
    """Give a callback that acts after the epoch's first step."""

    def on_train_batch_end(trainer, plan, outputs, batch, step):
        if (trainer.current_epoch, step) == (epoch, 0):
            act(plan)

    return LambdaCallback(on_train_batch_end=on_train_batch_end)


def press_ctrl_c(plan):
    raise KeyboardInterrupt


def spoil_weights(plan):
    plan.module.decoder.first.weight.data.fill_(torch.nan)


def test_history_holds_every_loss_of_both_phases(new_model, tmp_path):
    model = train(new_model())
    history = {name: frame[name] for name, frame in model.history.items()}
    assert isinstance(model.trainer.lightning_module, TrainingPlan)
    for name in ("train_loss", "reconstruction_loss_train", "graph_loss_train"):
        assert list(history[name].index) == list(range(11))
        assert history[name][7] < history[name][0]
    assert list(history["cluster_loss_train"].index) == [8, 9, 10]
    assert len(model.train_indices) == 200
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("max_epochs", [1, 2, 5, 99])
def test_max_epochs_caps_both_phases(new_model, max_epochs):
    model = train(new_model(), max_epochs)
    assert len(model.history["train_loss"]) == min(max_epochs, 11)
    assert ("cluster_loss_train" in model.history) == (max_epochs > 1)
    assert model.predict().nunique() == 3


def test_batch_size_and_learning_rates_are_used(new_model):
    seen = []

    def note(trainer, plan, outputs, batch, step):
        seen.append((len(batch["positions"]), trainer.optimizers[0].param_groups[0]["lr"]))

    options = {"plan_kwargs": {"lr": 0.02, "finetune_lr": 0.01}, "callbacks": LambdaCallback(on_train_batch_end=note)}
    train(new_model(lr_schedule="constant"), 2, batch_size=100, **options)
    assert seen == [(100, 0.02)] * 2 + [(100, 0.01)] * 2


def test_the_progress_bar_is_ours_or_the_users(new_model, capsys):
    new_model().train(2)
    assert "Self-training: 100%" in capsys.readouterr().err
    new_model().train(2, callbacks=[TQDMProgressBar()])
    printed = "".join(capsys.readouterr())
    assert "Epoch 1" in printed
    assert "Self-training" not in printed


def test_snapshots_show_the_way_and_do_not_change_it(new_model):
    model = train(new_model(), snapshot_every=5)
    assert list(model.snapshots) == [0, 5, 10]
    assert not np.allclose(model.snapshots[0], model.snapshots[10])
    np.testing.assert_array_equal(model.snapshots[10], train(new_model()).get_latent_representation())


def test_loggers_and_callbacks_see_the_losses(new_model, tmp_path):
    callbacks = [best := ModelCheckpoint(tmp_path / "best", monitor="validation_loss")]
    logger = CSVLogger(tmp_path / "logs")
    model = train(new_model(), logger=logger, callbacks=callbacks, early_stopping=True)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").groupby("epoch").first()
    for name in ("train_loss", "validation_loss"):
        np.testing.assert_allclose(logged[name], model.history[name][name], rtol=1e-5)
    assert best.best_model_score == pytest.approx(model.history["validation_loss"].min().item())
    assert callbacks == [best]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_held_out_cells_are_not_trained_on_but_are_labelled(new_model, preset):
    trained_on = set()

    def note(trainer, plan, batch, step):
        trained_on.update(trainer.datamodule.training_set.cells[batch["positions"].numpy()])

    options = {"train_size": 0.7, "validation_size": 0.255, "check_val_every_n_epoch": 2, "num_sanity_val_steps": 1}
    model = train(
        new_model(preset=preset, label_tolerance=0), 4, callbacks=[LambdaCallback(on_train_batch_start=note)], **options
    )
    parts = model.train_indices, model.validation_indices, model.test_indices
    assert list(map(len, parts)) == [140, 51, 9]
    assert sorted(np.concatenate(parts)) == list(range(200))
    assert trained_on == set(model.train_indices)
    assert list(model.history["validation_loss"].index) == [1, 3]
    assert model.predict().notna().sum() == 200


def test_early_stopping_ends_the_fit_with_clusters(new_model):
    model = train(new_model(), early_stopping=True, early_stopping_patience=2, early_stopping_min_delta=1e9)
    assert len(model.history["validation_loss"]) == 3
    assert model.predict().nunique() == 3


def test_self_training_stops_when_labels_settle(new_model):
    model = train(new_model(target="sharpened", target_interval=1, label_tolerance=0.5, finetune_steps=400))
    assert list(model.history["cluster_loss_train"].index) == [8]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_mixed_precision_trains(new_model, preset):
    model = train(new_model(preset=preset, lr=5e-3), precision="bf16-mixed", snapshot_every=4)
    assert model.get_latent_representation().dtype == np.float32
    assert agreement(model) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_epochs": 0}, "max_epochs"),
        ({"batch_size": 1}, "batch_size"),
        ({"train_size": 0.9, "validation_size": 0.2}, "sum to at most 1"),
        ({"train_size": 1, "early_stopping": True}, "held out"),
        ({"train_size": 0.01}, "at least 3 cells"),
        ({"plan_kwargs": {"n_epochs_kl_warmup": 3}}, "n_epochs_kl_warmup"),
        ({"use_gpu": True}, "use_gpu"),
        ({"callbacks": [SaveCheckpoint(dirpath="unused")]}, "checkpoint_dir"),
    ],
)
def test_bad_options_are_refused(new_model, options, message):
    with pytest.raises(ValueError, match=message):
        train(new_model(), **options)


@pytest.mark.parametrize(("epoch", "phase"), [(2, "pretraining"), (9, "self-training")])
def test_a_nan_loss_names_the_phase_and_keeps_the_earlier_model(new_model, have_equal_weights, epoch, phase):
    model = train(new_model(), 2)
    weights, labels = deepcopy(model.module.state_dict()), model.predict()
    with pytest.raises(FloatingPointError, match=f"in {phase}, at epoch {epoch}"):
        train(model, callbacks=[at_epoch(epoch, spoil_weights)])
    assert have_equal_weights(model.module.state_dict(), weights)
    assert model.predict(model.adata.copy()).equals(labels)
    assert len(model.history["train_loss"]) == 2


def test_ctrl_c_leaves_the_model_untrained_and_ready(new_model, have_equal_weights):
    model, handler = new_model(), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(model, callbacks=[at_epoch(9, press_ctrl_c)])
    assert (model.is_trained, model.history, signal.getsignal(signal.SIGINT)) == (False, None, handler)
    assert have_equal_weights(train(model).module.state_dict(), train(new_model()).module.state_dict())


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_epoch_end", "on_train_end"])
def test_sigterm_ends_the_program_with_status_143(new_model, hook):
    model, handler = new_model(), signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as caught:
        train(model, 2, callbacks=[LambdaCallback(**{hook: lambda *_: signal.raise_signal(signal.SIGTERM)})])
    assert (caught.value.code, model.is_trained, signal.getsignal(signal.SIGTERM)) == (143, False, handler)


def test_a_second_fit_continues_and_drops_the_names(new_model):
    model = train(new_model())
    model.rename_clusters({0: "T"})
    losses = train(model, validation_size=0.1).history["reconstruction_loss_train"].iloc[:, 0]
    assert list(losses.index) == list(range(22))
    assert losses[11] < losses[0]
    assert model.history["validation_loss"].index[0] == 11
    assert list(model.predict().cat.categories) == ["0", "1", "2"]
    assert agreement(model) > 0.95


@pytest.mark.parametrize(
    ("epoch", "preset", "held_out"), [(3, "default", 0.1), (8, "default", 0), (10, "default", 0.1), (9, "paper", 0)]
)
def test_a_resumed_fit_ends_like_an_uninterrupted_one(new_model, have_equal_weights, tmp_path, epoch, preset, held_out):
    settings = {"preset": preset, "label_tolerance": 0}
    options = {"checkpoint_dir": tmp_path / "checkpoints", "checkpoint_interval": 0, "validation_size": held_out}
    with pytest.raises(KeyboardInterrupt):
        train(new_model(**settings), callbacks=[at_epoch(epoch, press_ctrl_c)], **options)
    epochs = []
    note = LambdaCallback(on_train_epoch_end=lambda trainer, plan: epochs.append(trainer.current_epoch))
    resumed = train(new_model(**settings), callbacks=[note], **options)
    straight = train(new_model(**settings), validation_size=held_out)
    assert epochs == list(range(epoch, 11))
    assert have_equal_weights(resumed.module.state_dict(), straight.module.state_dict())
    assert all(resumed.history[name].equals(frame) for name, frame in straight.history.items())
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_fit_resumes_where_the_components_would_come_out_otherwise(new_model, tmp_path, monkeypatch):
    """Another machine computes other last bits, which can turn a component around."""
    options = {"checkpoint_dir": tmp_path, "checkpoint_interval": 0}
    straight = train(new_model())
    with pytest.raises(KeyboardInterrupt):
        train(new_model(), callbacks=[at_epoch(5, press_ctrl_c)], **options)
    eigh, epochs = np.linalg.eigh, []
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -1.0001 * eigh(matrix)[1]))
    note = LambdaCallback(on_train_epoch_end=lambda trainer, plan: epochs.append(trainer.current_epoch))
    resumed = train(new_model(), callbacks=[note], **options)
    assert epochs[0] == 5
    np.testing.assert_array_equal(resumed.get_latent_representation(), straight.get_latent_representation())


def test_a_checkpoint_serves_only_its_own_fit_and_runs_no_code(new_model, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(KeyboardInterrupt):
        train(new_model(), callbacks=[at_epoch(1, press_ctrl_c)], checkpoint_dir=tmp_path, checkpoint_interval=0)
    (path,) = tmp_path.iterdir()
    torch.save(MakesFolder(), path)
    assert train(new_model(lr=0.02), checkpoint_dir=tmp_path).is_trained
    with pytest.raises(ValueError, match="could run code"):
        train(new_model(), checkpoint_dir=tmp_path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_job_schedulers_variables_are_ignored_and_kept(new_model, monkeypatch):
    variables = {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "fit", "SLURM_PROCID": "0", "WORLD_SIZE": "4"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert train(new_model(), 2).trainer.world_size == 1
    assert {name: os.environ.get(name) for name in variables} == variables
