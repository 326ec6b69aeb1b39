"""faiss, loaded in an order that scikit-learn tolerates."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits

# scikit-learn lists the BLAS libraries once, at its first search. If faiss's is among them, it stops limiting the
# threads of SciPy's, which then prints thousands of warnings in every search, the user's own included.
with threadpool_limits(1, "openmp"):  # Threads started by an import would hang a later fork.
    pairwise_distances_argmin(np.zeros((1, 1)), np.zeros((1, 1)))

import faiss

__all__ = ["faiss"]
