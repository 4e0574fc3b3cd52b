"""PyG layers."""

from pyg_seqrec.nn.item_embedding import ItemEmbedding
from pyg_seqrec.nn.session_ggnn_conv import SessionGGNNConv
from pyg_seqrec.nn.session_readout import SessionReadout
from pyg_seqrec.nn.target_attention import TargetAttention

__all__ = ["ItemEmbedding", "SessionGGNNConv", "SessionReadout", "TargetAttention"]
