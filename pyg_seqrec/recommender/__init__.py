"""Training, saving and recommending in the user's own ids."""

from pyg_seqrec.recommender.recommender import Recommender
from pyg_seqrec.recommender.results import Explanation, Recommendation, Recommendations

__all__ = ["Explanation", "Recommendation", "Recommendations", "Recommender"]
