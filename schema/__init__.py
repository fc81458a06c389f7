"""What a network is: its files, layers, problems and edits."""

from atrous.schema.analysis.blocks import Block, find_blocks
from atrous.schema.analysis.diff import Change, Diff, diff_networks
from atrous.schema.analysis.summary import (
    LayerSummary,
    layer_title,
    list_layers,
    total_macs,
    weight_bytes,
)
from atrous.schema.diagnosis import TARGETS, Problem, find_problems, repair_sizes, require_sound
from atrous.schema.edits.recipes import apply_recipe
from atrous.schema.errors import LayerId, ModelError, naming
from atrous.schema.formats import RELEASES, format_of, load, save
from atrous.schema.formats.inspection import FileOperator, file_metadata, file_operators
from atrous.schema.ir.network import Binding, Network
from atrous.schema.ir.selection import find_layers
from atrous.schema.ir.subgraphs import subgraphs_of
from atrous.schema.tensors import format_shape

__all__ = [
    "RELEASES",
    "TARGETS",
    "Binding",
    "Block",
    "Change",
    "Diff",
    "FileOperator",
    "LayerId",
    "LayerSummary",
    "ModelError",
    "Network",
    "Problem",
    "apply_recipe",
    "diff_networks",
    "file_metadata",
    "file_operators",
    "find_blocks",
    "find_layers",
    "find_problems",
    "format_of",
    "format_shape",
    "layer_title",
    "list_layers",
    "load",
    "naming",
    "repair_sizes",
    "require_sound",
    "save",
    "subgraphs_of",
    "total_macs",
    "weight_bytes",
]
