"""Models and baselines behind one interface."""

from pyg_seqrec.models.base import NextItemModel
from pyg_seqrec.models.knn import SessionKNN
from pyg_seqrec.models.neural import NeuralModel
from pyg_seqrec.models.popular import Popular
from pyg_seqrec.models.srgnn import SRGNN
from pyg_seqrec.models.surge import SURGE
from pyg_seqrec.models.tagnn import TAGNN

__all__ = ["SRGNN", "SURGE", "TAGNN", "NeuralModel", "NextItemModel", "Popular", "SessionKNN"]
