import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from scvi_graph.preprocessing import sparse_product
from scvi_graph.utils.neighbors import nearest_neighbors

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")


def agreement(model):
    return adjusted_rand_score(model.adata.obs["cell_type"], model.predict())


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_a_gpu_fit_works_and_loads_on_the_cpu(new_model, model_class, tmp_path, preset, precision):
    model = new_model(preset=preset, lr=5e-3)
    model.train(accelerator="gpu", precision=precision, validation_size=0.1)
    assert model.device.type == "cuda"
    assert agreement(model) > 0.9
    assert model.cluster_summary()["n_cells"].sum() == 200
    model.save(tmp_path / "model", save_anndata=True)
    loaded = model_class.load(tmp_path / "model", accelerator="cpu")
    assert np.mean(loaded.predict() == model.predict()) > 0.98
    np.testing.assert_allclose(loaded.get_normalized_expression(), model.get_normalized_expression(), atol=0.01)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_data_that_do_not_fit_stay_on_the_host(new_model, monkeypatch, preset):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    model = new_model(preset=preset, lr=5e-3)
    model.train(accelerator="gpu")
    assert agreement(model) > 0.9


def test_components_and_neighbours_do_not_depend_on_tf32():
    rng, gpu, before = np.random.default_rng(0), torch.device("cuda"), torch.get_float32_matmul_precision()
    values = sparse.random_array((2000, 256), density=0.3, format="csr", dtype=np.float32, rng=rng)
    components = rng.standard_normal((256, 32), dtype=np.float32)
    try:
        torch.set_float32_matmul_precision("high")
        points = sparse_product(values, components, gpu)
        distances = nearest_neighbors(points, 5, gpu)[0]
    finally:
        torch.set_float32_matmul_precision(before)
    np.testing.assert_allclose(points, values @ components.astype(float), atol=1e-4)
    np.testing.assert_allclose(distances, np.sort(cdist(points, points, "sqeuclidean"))[:, :5], rtol=1e-5)


def test_a_query_trains_on_the_gpu(new_model, model_class):
    reference = new_model()
    reference.train(accelerator="gpu")
    query = reference.adata.copy()
    query.obs["batch"] = "new"
    model = model_class.load_query_data(query, reference, accelerator="gpu")
    model.train(3, accelerator="gpu")
    assert np.mean(model.predict() == reference.predict()) > 0.9


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_need_no_strategy(new_model):
    model = new_model()
    model.train(accelerator="gpu", devices=2)
    assert agreement(model) > 0.9
