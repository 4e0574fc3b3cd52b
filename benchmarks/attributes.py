"""Validation NDCG@10 with and without item attributes. The test labels take no part.

python -m benchmarks.attributes DATA ITEMS [--models tagnn surge]
"""

from typing import Annotated

import cyclopts

from benchmarks.measure import report
from pyg_seqrec import Recommender, read_log
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.logs import split_log

Names = Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)]


def main(data: str, items: str, models: Names = ("surge",)):
    # The training part is split once more, so each user's second-last event is the label.
    log = split_log(read_log(resolve(data))).train
    rows = []
    for model in models:
        for table in (None, items):
            result = Recommender(model).fit(log, items=table, hold_out=True).evaluate(log)
            figures = (result.figures["ndcg@10"], *result.interval("ndcg@10"))
            rows.append(
                (model, "yes" if table else "no", "{:.4f} ({:.4f}-{:.4f})".format(*figures))
            )
    report("Validation", ["model", "attributes", "NDCG@10 (95%)"], rows)


if __name__ == "__main__":
    cyclopts.run(main)
