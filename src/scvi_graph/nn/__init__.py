"""Layers, likelihoods and losses."""

import warnings

with warnings.catch_warnings():
    # PyTorch Geometric still uses it, which a user can do nothing about.
    warnings.filterwarnings("ignore", "`torch.jit.script` is")
    import torch_geometric

from scvi_graph.nn._decoders import CovariateOffsets, Decoder, MultinomialDecoder, ZINBDecoder
from scvi_graph.nn._edges import Edges
from scvi_graph.nn._encoders import AttentionEncoder, ConvolutionEncoder, GraphEncoder
from scvi_graph.nn._graph_losses import InnerProductDecoder, contrastive_loss
from scvi_graph.nn._head import ClusterHead, cluster_loss, sharpened
from scvi_graph.nn._layers import GraphAttention, State
from scvi_graph.nn._likelihoods import Entries
