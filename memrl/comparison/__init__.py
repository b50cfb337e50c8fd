"""Statistics, tables and plots across runs.

Run directories are read as plain data. This package imports neither torch nor the code that a run names.
"""

from memrl.comparison.api import Comparison, compare
from memrl.comparison.groups import Group
from memrl.comparison.tables import Table

__all__ = ["Comparison", "Group", "Table", "compare"]
