"""PyG layers."""

from pyg_seqrec.nn.augru import AUGRU
from pyg_seqrec.nn.cluster_aware_conv import ClusterAwareConv
from pyg_seqrec.nn.dense_cluster_aware_conv import DenseClusterAwareConv
from pyg_seqrec.nn.interest_pooling import InterestPooling
from pyg_seqrec.nn.item_embedding import ItemEmbedding
from pyg_seqrec.nn.metric_graph import MetricGraph
from pyg_seqrec.nn.recent_sum import RecentSum
from pyg_seqrec.nn.repeat_bonus import RepeatBonus
from pyg_seqrec.nn.session_ggnn_conv import SessionGGNNConv
from pyg_seqrec.nn.session_readout import SessionReadout
from pyg_seqrec.nn.target_attention import TargetAttention

__all__ = [
    "AUGRU",
    "ClusterAwareConv",
    "DenseClusterAwareConv",
    "InterestPooling",
    "ItemEmbedding",
    "MetricGraph",
    "RecentSum",
    "RepeatBonus",
    "SessionGGNNConv",
    "SessionReadout",
    "TargetAttention",
]
