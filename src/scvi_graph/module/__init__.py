"""The two `BaseModuleClass`es."""

from scvi_graph.module._base import GraphModule, Minibatch, Sizes
from scvi_graph.module._scmgca import SCMGCAModule
from scvi_graph.module._zigacl import ZIGACLModule

__all__ = ["GraphModule", "Minibatch", "SCMGCAModule", "Sizes", "ZIGACLModule"]
