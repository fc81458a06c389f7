"""How the backend runs a layer, why, and the choice of another way."""

from atrous.app.inspector.section import Section
from atrous.app.profiler import Profiler
from atrous.app.profiler.devices import is_elsewhere
from atrous.app.widgets import Chooser, Text, sentence
from atrous.engine.backends import choose_method
from atrous.engine.program import MethodChoice
from atrous.schema.layers.boundary import Constant, Input, Output


class Method(Section):
    """The backend's method for the selected layer, which can be forced."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("Backend")
        self._profiler, self._document = profiler, profiler.document
        self._worker = self._document.jobs.new_worker(quiet=True)  # a backend is slow to import
        self._asked: object = None
        self.chooser = Chooser("The method that runs this layer; choose one to force it")
        self.chooser.activated.connect(self._force)
        self.reason = Text(muted=True)
        self.show_rows([row := self.new_row(self.chooser)])
        row.caption.setText("Method")
        self.column.addWidget(self.reason)

    def refresh(self) -> None:
        document, config = self._document, self._profiler.config
        network, layer = document.network, document.current
        runs = layer and not isinstance(layer.op, Input | Output | Constant)
        if layer is None or not runs or len(document.selection) > 1 or is_elsewhere(config):
            self._asked = None
            self._worker.cancel()
            self.hide()
            return
        self.show()
        if self._asked != (asked := (network, layer.id, config)):
            self._asked = asked
            self.heading.setText(f"On {config.backend}")
            self._worker.start(
                "Choosing a method",
                lambda _: choose_method(network, layer.id, config.backend, device=config.device),
                self._show,
                lambda reason: self._show(MethodChoice(False, "none", reason)),
            )

    def _show(self, choice: MethodChoice) -> None:
        forced = self._profiler.config.methods.get(self._document.selection[-1])
        can_choose = len(choice.alternatives) > 1 or forced is not None
        self.chooser.clear()
        self.chooser.addItem(f"{choice.method} (automatic)" if can_choose else choice.method)
        offered = (*choice.alternatives, forced) if can_choose else ()
        for method in dict.fromkeys(filter(None, offered)):
            self.chooser.addItem(method, method)
        self.chooser.setCurrentIndex(self.chooser.findData(forced) if forced else 0)
        reason = f"forced; it would choose {choice.method}: " if forced else ""
        self.reason.setText(sentence(f"{reason}{choice.reason}".rstrip(".") + "."))

    def _force(self) -> None:
        if layer := self._document.current:
            self._profiler.force_method(layer.id, self.chooser.currentData())
