"""Recommendations over HTTP, with a page to try them on. Needs the extra `serve`."""

from pyg_seqrec.serve.app import create_app
from pyg_seqrec.serve.server import run

__all__ = ["create_app", "run"]
