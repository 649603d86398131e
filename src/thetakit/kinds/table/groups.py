"""The groups of a table's rows: by --group, or by the columns that give individuals away."""

from dataclasses import replace

import pandas as pd

from thetakit.data.dataset import Dataset, Grouping
from thetakit.data.group_search import find_grouping
from thetakit.data.groups import NO_GROUPS, grouped
from thetakit.data.schema import Schema
from thetakit.io.tabular.table import ColumnOptions, Source, labelled_cells, named_columns, to_dataset


def without_no_groups(columns: ColumnOptions) -> ColumnOptions:
    """`--group none` names no column."""
    roles = {role: name for role, name in columns.roles.items() if (role, name) != ("group", NO_GROUPS)}
    return replace(columns, roles=roles)


def with_training_groups(
    source: Source, schema: Schema, dataset: Dataset, columns: ColumnOptions, share_sampled: float
) -> tuple[Schema, Dataset]:
    """A column that turns out to name individuals stops being an input, since new ones will have other names."""
    if not isinstance(source, pd.DataFrame) or columns.roles.get("group") == NO_GROUPS:
        return schema, dataset
    cells, letter_case = labelled_cells(source, schema, dataset), source.attrs.get("letter_case")
    if "group" in schema.roles:
        grouping = Grouping("column", (schema.roles["group"],), given=True, letter_case=letter_case)
        return schema, grouped(dataset, cells, grouping)
    inputs = dataset.inputs
    names = [name for name in cells if name not in (schema.target.name, *schema.roles.values())]
    found = find_grouping(
        pd.DataFrame({name: (inputs if name in inputs else cells)[name].array for name in names}, copy=False),
        dataset.y,
        inputs=True,
        kept=named_columns(source, columns.keep),
        by_time="time" in schema.roles,
        share_sampled=share_sampled,
        letter_case=letter_case,
    )
    if found is not None and found.by == "column":
        (name,) = found.columns
        others = [column for column in schema.features if column.name != name]
        if others and name in inputs and name not in named_columns(source, columns.categorical):
            schema = replace(schema, features=others, ignored={**schema.ignored, name: "it names the groups"})
            dataset = replace(dataset, inputs=inputs.drop(columns=name))
    return schema, grouped(dataset, cells, found)


def labelled_rows(source: Source, schema: Schema, grouping: Grouping | None, *, part_of_more: bool = False) -> Dataset:
    """Later rows, read and grouped as those of training were."""
    dataset = to_dataset(source, schema, labelled=True, part_of_more=part_of_more)
    if grouping is None or not isinstance(source, pd.DataFrame):
        return dataset
    return grouped(dataset, labelled_cells(source, schema, dataset), grouping)
