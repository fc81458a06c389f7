"""What a network is: its files, its problems and its edits."""

from atrous.schema.analysis.diff import Diff, diff_networks
from atrous.schema.diagnosis import TARGETS, Problem, find_problems
from atrous.schema.edits.recipes import apply_recipe
from atrous.schema.errors import ModelError
from atrous.schema.formats import load, save
from atrous.schema.ir.network import Network

__all__ = [
    "TARGETS",
    "Diff",
    "ModelError",
    "Network",
    "Problem",
    "apply_recipe",
    "diff_networks",
    "find_problems",
    "load",
    "save",
]
