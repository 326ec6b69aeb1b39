import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from scvi_graph.nn import ClusterHead, cluster_loss, sharpened


def problem(n_cells, n_centres, seed):
    return np.split(np.random.default_rng(seed).normal(size=(n_cells + n_centres, 3)), [n_cells])


problems = st.builds(problem, st.integers(1, 30), st.integers(1, 6), st.integers(0, 999))


def head_at(centres, clusters=None, freedom=1.0):
    head = ClusterHead(8, 3, freedom).double()
    head.place(torch.from_numpy(centres), torch.arange(len(centres)) if clusters is None else torch.tensor(clusters))
    return head


def normalised(values):
    return values / values.sum(axis=1, keepdims=True)


@given(problems)
def test_self_training_follows_equations_16_to_21(problem):
    z, centres = problem
    differences = z[:, None] - centres
    kernel = 1 / (1 + np.square(differences).sum(axis=2))
    q = normalised(kernel)
    p = normalised(q**2 / q.sum(axis=0))
    pulls = 2 * (kernel * (p - q))[..., None] * differences

    head, latent = head_at(centres), torch.tensor(z, requires_grad=True)
    log_q = head(latent)
    targets = sharpened(log_q.detach().exp())
    loss = cluster_loss(log_q, targets) * len(z)
    loss.backward()
    assert_allclose(log_q.detach().exp(), q)
    assert_allclose(targets, p)
    assert_allclose(loss.item(), (p * np.log(p / q)).sum(), atol=1e-10)
    assert_allclose(latent.grad, pulls.sum(axis=1), atol=1e-10)
    assert_allclose(head.centres.grad[: len(centres)], -pulls.sum(axis=0), atol=1e-10)
    assert not head.centres.grad[len(centres) :].any()


@given(problems, st.sampled_from([0.5, 1.0, 4.0]))
def test_a_cluster_is_as_near_as_its_nearest_centre(problem, freedom):
    z, centres = problem
    clusters = np.arange(len(centres)) % 2
    squares = np.column_stack([cdist(z, centres[clusters == each]).min(axis=1) ** 2 for each in np.unique(clusters)])
    expected = normalised((1 + squares / freedom) ** (-(freedom + 1) / 2))
    with torch.no_grad():
        assert_allclose(head_at(centres, clusters, freedom)(torch.from_numpy(z)).exp(), expected)
        assert_allclose(head_at(centres, None, freedom)(torch.from_numpy(z), torch.tensor(clusters)).exp(), expected)


def test_a_hard_target_gives_the_cross_entropy():
    log_q = torch.tensor([[0.8, 0.2], [0.4, 0.6]]).log()
    assert_allclose(cluster_loss(log_q, torch.eye(2)), -np.log([0.8, 0.6]).mean(), rtol=1e-6)


def test_loaded_weights_bring_the_number_of_clusters():
    z, centres = problem(5, 4, 0)
    head, blank = head_at(centres, [0, 1, 1, 2]), ClusterHead(8, 3, 1.0).double()
    blank.load_state_dict(head.state_dict())
    assert (blank.n_leaves, blank.n_clusters) == (4, 3)
    assert torch.equal(blank(torch.from_numpy(z)), head(torch.from_numpy(z)))
