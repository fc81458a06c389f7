"""A constant's values as tables: the real ones, the stored ones, and their quantization."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QTableView,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from atrous.app.table_model import Role, TableModel
from atrous.schema.tensors import Array, TensorInfo

_MOST_ROWS = 1_000_000  # Qt keeps a record of each


class ValuesDialog(QDialog):
    """A tab for each table. Cells are worded only when they come into sight."""

    def __init__(self, parent: QWidget, title: str, info: TensorInfo) -> None:
        super().__init__(parent)
        assert info.value is not None
        self.setWindowTitle(f"{title}: {info}")
        self.resize(760, 480)
        self.tabs = QTabWidget()
        self._add_tensor("Values", info.to_real(info.value))
        if quantization := info.quantization:
            self._add_tensor("Stored", info.value)
            rows = list(zip(quantization.scales, quantization.zero_points, strict=False))
            axis = "Index" if quantization.axis is None else f"Along axis {quantization.axis}"
            self._add_table(
                "Quantization",
                [axis, "Scale", "Zero point"],
                len(rows),
                lambda row, column: (row if quantization.axis is not None else "all", *rows[row])[
                    column
                ],
            )
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        column.addWidget(self.tabs)
        column.addWidget(buttons)

    def _add_tensor(self, name: str, values: Array) -> None:
        """The last axis runs across, unless it is the only one."""
        down, across = (
            (values.shape[:-1], values.shape[-1]) if values.ndim > 1 else ((values.size,), 1)
        )
        matrix = values.reshape(math.prod(down), across)

        def cell(row: int, column: int) -> object:
            if column:
                return matrix[row, column - 1].item()
            return ", ".join(map(str, np.unravel_index(row, down)))

        headers = ["Index", *map(str, range(across))] if values.ndim > 1 else ["Index", "Value"]
        self._add_table(name, headers, len(matrix), cell)

    def _add_table(
        self, name: str, headers: Sequence[str], rows: int, value: Callable[[int, int], object]
    ) -> None:
        def cell(row: int, column: int, role: int) -> Any:
            if role == Role.DisplayRole:
                found = value(row, column)
                return f"{found:.7g}" if isinstance(found, float) else str(found)
            is_alignment = role == Role.TextAlignmentRole
            return (
                Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
                if is_alignment
                else None
            )

        def header(column: int, role: int) -> str | None:
            return headers[column] if role == Role.DisplayRole else None

        view = QTableView(showGrid=False)
        view.setAlternatingRowColors(True)
        model = TableModel(cell, header, len(headers), view)
        model.resize(min(rows, _MOST_ROWS))
        view.setModel(model)
        view.setAccessibleName(name)
        view.verticalHeader().hide()
        view.horizontalHeader().setDefaultSectionSize(
            self.fontMetrics().horizontalAdvance("0" * 15)
        )
        self.tabs.addTab(
            view, name if rows <= _MOST_ROWS else f"{name} (first {_MOST_ROWS:,} rows)"
        )
