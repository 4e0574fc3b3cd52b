"""PyG layers."""

from pyg_seqrec.nn.item_embedding import ItemEmbedding

__all__ = ["ItemEmbedding"]
