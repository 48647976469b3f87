"""Run one analysis on the part of the study that it covers, group by group if it is split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ddmx.errors import DdmxError
from ddmx.experiments.analysis import Analysis, covered_by
from ddmx.experiments.splitting import groups_of, subgroup
from ddmx.experiments.study import Study, stacked
from ddmx.report.items import Figure, Item, Note, Table
from ddmx.report.wording import listed


def analyse(analysis: Analysis, study: Study) -> Iterator[Item]:
    """Yield an analysis's items, marked wherever they rest on a fit with a problem."""
    covered = covered_by(analysis, study)
    if not covered.data:
        yield Note(f"“{analysis.heading}” was skipped with its data.", warning=True)
        return
    failed = [str(covered.units[key]) for key in covered if key not in covered.fitted]
    doubtful = [str(covered.units[key]) for key in covered.fitted if key in study.problems]
    if failed:
        covered = covered.only(list(covered.fitted))
        if not covered.data:
            raise DdmxError("Every fit that it needs failed.")
        yield Note(f"“{analysis.heading}” lacks {listed(failed)}, which failed.", warning=True)
    if doubtful:
        warning = f"Do not rely on “{analysis.heading}”: {listed(doubtful)} did not converge."
        yield Note(warning, warning=True)
    column = analysis.split
    for item in _by_group(analysis, covered, column) if column else analysis.run(covered):
        if doubtful and isinstance(item, Table | Figure):
            item = replace(item, title=f"{item.title} (includes unconverged fits)")
        yield item


def _by_group(analysis: Analysis, study: Study, column: str) -> Iterator[Item]:
    """Yield each group's figures and notes, and then each table with the groups stacked."""
    tables: dict[tuple[str, str, int], dict[object, Table]] = {}
    for level, members in groups_of(study, column).items():
        group = f"{column} = {level}"
        seen: Counter[tuple[str, str]] = Counter()
        for item in analysis.run(subgroup(study, members, analysis.group_level)):
            if isinstance(item, Table):
                seen[item.title, item.name] += 1
                key = item.title, item.name, seen[item.title, item.name]
                tables.setdefault(key, {})[level] = item
            elif isinstance(item, Figure):
                yield replace(item, title=f"{item.title}, {group}", name=f"{item.name} {level}")
            else:
                yield replace(item, text=f"{group}: {item.text}")
    for parts in tables.values():
        first = next(iter(parts.values()))
        heading = f"{column} (split)" if column in first.frame else column
        frame = stacked({level: table.frame for level, table in parts.items()}, heading)
        yield replace(first, title=f"{first.title}, by {column}", frame=frame)
    if analysis.group_level:
        yield Note(
            "Hierarchical models and those with shared parameters were fitted to each group alone."
        )
