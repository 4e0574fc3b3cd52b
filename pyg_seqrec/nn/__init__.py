"""PyG layers."""

from pyg_seqrec.nn.item_embedding import ItemEmbedding
from pyg_seqrec.nn.session_ggnn_conv import SessionGGNNConv

__all__ = ["ItemEmbedding", "SessionGGNNConv"]
