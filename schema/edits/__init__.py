"""Changing a network: the edits as commands, an editor that applies them, and recipes."""

from atrous.schema.edits.command import COMMANDS, Command
from atrous.schema.edits.commands import (
    AcceptFixes,
    Add,
    Connect,
    ConvertLayout,
    Disconnect,
    Duplicate,
    Extract,
    Fold,
    ImportWeights,
    Inline,
    Insert,
    MarkOutput,
    Paste,
    Reinitialise,
    Remove,
    RemoveOutput,
    Rename,
    SetInputShapes,
    SetOutputStride,
    SetParameters,
    StrideToDilation,
)
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.edits.deployment import (
    CutAfter,
    FoldPreprocessing,
    Replace,
    SetIoLayout,
    SetIoType,
)
from atrous.schema.edits.editor import Editor
from atrous.schema.edits.pruning import FollowChannels, Prune, Refit
from atrous.schema.edits.quantization import DequantizeNetwork, QuantizeNetwork
from atrous.schema.edits.recipes import AppliedEdit, read_recipe, write_recipe

__all__ = [
    "COMMANDS",
    "AcceptFixes",
    "Add",
    "AppliedEdit",
    "Command",
    "Connect",
    "ConvertLayout",
    "CutAfter",
    "DataCommand",
    "DequantizeNetwork",
    "Disconnect",
    "Duplicate",
    "Editor",
    "Extract",
    "Fold",
    "FoldPreprocessing",
    "FollowChannels",
    "ImportWeights",
    "Inline",
    "Insert",
    "MarkOutput",
    "Paste",
    "Prune",
    "QuantizeNetwork",
    "Refit",
    "Reinitialise",
    "Remove",
    "RemoveOutput",
    "Rename",
    "Replace",
    "SetInputShapes",
    "SetIoLayout",
    "SetIoType",
    "SetOutputStride",
    "SetParameters",
    "StrideToDilation",
    "read_recipe",
    "write_recipe",
]
