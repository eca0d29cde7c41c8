"""What can be known of a graph without torch.

`analysis` gathers it for one network: each op's costs (`layer`), its receptive fields (`fields/`), the memory that it
takes (`memory`) and likely design slips (`advice`). For two networks, `alignment` pairs their layers, `differences`
lists what changed, and `changes` groups that list for a reader. `fit` searches a param's values for a budget.
"""

from archspec.analysis.analysis import GraphAnalysis, analyze
from archspec.analysis.layer import LayerAnalysis
from archspec.analysis.memory import MemoryUse

__all__ = ["GraphAnalysis", "LayerAnalysis", "MemoryUse", "analyze"]
