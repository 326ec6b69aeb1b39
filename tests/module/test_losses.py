import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special

POSITIONS = np.arange(5, 45, 2)


def self_training_step(parts):
    parts.module.head.place(torch.randn(3, parts.module.sizes.n_latent), torch.arange(3))
    minibatch = parts.sampler.minibatch(POSITIONS)
    minibatch["targets"] = torch.randn(len(POSITIONS), 3).softmax(dim=1)
    return minibatch, *parts.module(minibatch)


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("SCMGCA", {"reconstruction_loss": 1, "graph_loss": 0.3, "cluster_loss": 1.5}),
        ("ZIGACL", {"reconstruction_loss": 1, "cluster_loss": 0.1, "attention_cluster_loss": 0.01}),
    ],
)
def test_the_paper_presets_weigh_their_losses_as_published(assemble, model, weights):
    *_, output = self_training_step(assemble(model, "paper"))
    assert output.extra_metrics.keys() == weights.keys()
    expected = sum(weights[name] * value for name, value in output.extra_metrics.items())
    assert_allclose(output.loss.item(), expected, rtol=1e-6)


def test_the_papers_multinomial_reads_log_normalised_counts(assemble):
    parts = assemble("SCMGCA", "paper")
    _, _, decoded, output = self_training_step(parts)
    totals = parts.counts.sum(axis=1, keepdims=True)
    targets = np.log1p(parts.counts / totals * np.median(totals))[POSITIONS]
    shares = parts.module.decoder.shares(decoded["genes"]).detach().numpy()
    assert_allclose(output.extra_metrics["reconstruction_loss"], -(targets * np.log(shares)).mean(), rtol=1e-5)


def test_zinb_reads_raw_counts_and_size_factors(assemble):
    parts = assemble("ZIGACL", "paper")
    entries, totals = parts.sampler.minibatch(POSITIONS)["counts"], parts.counts.sum(axis=1)
    dense = np.bincount(entries.positions, entries.values, minlength=len(POSITIONS) * 40).reshape(-1, 40)
    assert_allclose(dense, parts.counts[POSITIONS])
    assert_allclose(entries.size_factors, totals[POSITIONS] / np.median(totals), rtol=1e-6)


def test_the_last_attention_layer_learns_the_same_target(assemble):
    parts = assemble("ZIGACL", "paper")
    module = parts.module.requires_grad_(False)
    minibatch, encoded, _, output = self_training_step(parts)
    (h, z), classifier = encoded["state"], module.classifier
    logits = classifier.receive(classifier.send(0.6 * z + 0.4 * h), minibatch["edges"][-1])[POSITIONS, :3]
    expected = special.rel_entr(minibatch["targets"].numpy(), special.softmax(logits.numpy(), axis=1)).sum(axis=1)
    assert_allclose(output.extra_metrics["attention_cluster_loss"], expected.mean(), rtol=1e-4)


def test_pretraining_leaves_the_centres_alone(assemble, variant):
    parts = assemble(*variant)
    *_, output = parts.module.train()(parts.sampler.minibatch(POSITIONS))
    output.loss.backward()
    assert not any("cluster" in name for name in output.extra_metrics)
    assert parts.module.head.centres.grad is None


def test_self_training_reaches_every_free_parameter(assemble, variant):
    parts = assemble(*variant)
    parts.module.train()
    self_training_step(parts)[-1].loss.backward()
    gradients = {name: each.grad for name, each in parts.module.named_parameters() if each.requires_grad}
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.isfinite().all()] == []
