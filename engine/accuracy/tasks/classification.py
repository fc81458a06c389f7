"""Classification: a folder for each class; top-1 and top-5."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import ClassVar, NamedTuple

from atrous.engine.accuracy.class_matching import match_folders
from atrous.engine.accuracy.labels import ClassNames
from atrous.engine.accuracy.postprocess import TopLabels
from atrous.engine.accuracy.tasks.task import ClassScore, SampleScore, Task, UnlabelledError
from atrous.engine.preprocessing import Placement
from atrous.schema.errors import ModelError, naming


class Ranking(NamedTuple):
    """A sample's class, and the network's five best."""

    truth: int
    best: tuple[int, ...]
    probabilities: tuple[float, ...]  # of those

    @property
    def is_right(self) -> bool:
        """Whether the best class is the true one."""
        return self.best[:1] == (self.truth,)


class ClassificationTask(Task[TopLabels, int, Ranking]):
    """Scores a classifier."""

    metric_titles: ClassVar = {"top1": "top-1", "top5": "top-5"}

    def read_folder(self) -> None:
        parents = {name: PurePosixPath(name).parts[:-1] for name in self.samples.all_names}
        paths = set(filter(None, parents.values()))
        # An archive often unpacks into one more folder.
        depth = 0
        while len({each[depth:][:1] for each in paths}) == 1 and min(map(len, paths)) > depth + 1:
            depth += 1
        self._folders = {name: parts[depth] for name, parts in parents.items() if parts}
        if set(map(str.lower, self._folders.values())) <= {"images"}:
            reason = "it has no labels: a classifier's samples go in a folder for each class"
            raise UnlabelledError(reason, path=self.samples.folder)
        with naming(self.samples.folder):
            self._matching = match_folders(sorted(set(self._folders.values())), self.names)
        if not any(self.names.lines):
            folders = {index: folder for folder, index in self._matching.indices.items()}
            lines = (folders.get(index, str(index)) for index in range(len(self.names)))
            self.names = ClassNames(tuple(lines))
        self.assumed += self._matching.assumed
        self.warnings += (
            f"the folder '{folder}' {reason}" for folder, reason in self._matching.unmatched.items()
        )

    def truth(self, name: str) -> int:
        if (folder := self._folders.get(name)) is None:
            raise ModelError("it is in no class's folder")
        if reason := self._matching.unmatched.get(folder):
            raise ModelError(f"its folder {reason}")
        return self._matching.indices[folder]

    def as_truth(self, prediction: TopLabels, placement: Placement) -> int:
        return prediction.entries[0].index

    def judge(
        self, name: str, truth: int, prediction: TopLabels | None, placement: Placement
    ) -> SampleScore[Ranking]:
        entries = prediction.entries if prediction else ()
        best = tuple(each.index for each in entries)
        tally = Ranking(truth, best, tuple(each.score for each in entries))
        answer = self.summary(best[:1])
        return SampleScore(name, float(tally.is_right), self.names.name(truth), answer, tally)

    @staticmethod
    def metrics(tallies: Sequence[Ranking]) -> tuple[dict[str, float], dict[int, ClassScore]]:
        counts = Counter(each.truth for each in tallies)
        right = Counter(each.truth for each in tallies if each.is_right)
        near = sum(each.truth in each.best for each in tallies)
        return (
            {"top1": right.total() / len(tallies), "top5": near / len(tallies)},
            {each: ClassScore(right[each] / count, count) for each, count in counts.items()},
        )

    @staticmethod
    def doubts(tallies: Sequence[Ranking]) -> list[str]:
        pairs = [(each.best[0] - each.truth, each.truth) for each in tallies if each.best]
        for shift in (1, -1):
            shifted = [truth for offset, truth in pairs if offset == shift]
            if len(set(shifted)) > 2 and len(shifted) > len(tallies) / 3 + sum(
                each.is_right for each in tallies
            ):
                share = len(shifted) / len(tallies)
                return [f"{share:.0%} of the answers are {shift:+} from their label: is it offset?"]
        return []
