"""From users' files to sequences. Nothing here imports torch."""

from pyg_seqrec.logs.items import ItemTable, read_items
from pyg_seqrec.logs.learned import Learned
from pyg_seqrec.logs.log import Log
from pyg_seqrec.logs.read import read_histories, read_like, read_log, read_negatives
from pyg_seqrec.logs.split import Cases, Split, held_out, split_log, whole_log
from pyg_seqrec.logs.summary import summarize
from pyg_seqrec.logs.writer import write_tables

__all__ = [
    "Cases",
    "ItemTable",
    "Learned",
    "Log",
    "Split",
    "held_out",
    "read_histories",
    "read_items",
    "read_like",
    "read_log",
    "read_negatives",
    "split_log",
    "summarize",
    "whole_log",
    "write_tables",
]
