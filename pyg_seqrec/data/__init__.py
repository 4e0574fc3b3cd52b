"""Sequences as PyG graphs."""

from pyg_seqrec.data.dataset import SequenceDataset
from pyg_seqrec.data.loader import SequenceLoader, session_batch

__all__ = ["SequenceDataset", "SequenceLoader", "session_batch"]
