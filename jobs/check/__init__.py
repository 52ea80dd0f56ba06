"""check: one verdict for every interleaving, over as many launches and shapes as it takes."""

from .job import check_case, check_job
from .shapes import each_params

__all__ = ["check_case", "check_job", "each_params"]
