"""The two `BaseModuleClass`es."""

from scvi_graph.module._base import GraphModule, Minibatch, Sizes
from scvi_graph.module._scmgca import SCMGCAModule
from scvi_graph.module._zigacl import ZIGACLModule

MODULES: dict[str, type[GraphModule]] = {"SCMGCA": SCMGCAModule, "ZIGACL": ZIGACLModule}
