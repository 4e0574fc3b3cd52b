"""`python -m pyg_seqrec` is `pyg-seqrec`."""

from pyg_seqrec.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
