"""What a plugin may declare about an annotation besides its name, so that mistakes in asking for it are caught."""

from typing import Self


class Annotation(str):
    """An annotation's name, for `Plugin.reads`. A plain string there stands for one with the defaults."""

    example: str  # A right value, for messages.
    values: str  # A regular expression for the values that can be meant for nothing else.
    also_called: tuple[str, ...]  # Names that people try for it.
    needs: str  # It only tunes a requirement, which that annotation asks for.
    needs_group: bool  # The requirement is about a group, and says nothing for a pod that is in none.
    on_workload: bool  # The plugin also reads it from a workload's own metadata.

    def __new__(
        cls,
        name: str,
        *,
        example: str = "",
        values: str = "",
        also_called: tuple[str, ...] = (),
        needs: str = "",
        needs_group: bool = False,
        on_workload: bool = False,
    ) -> Self:
        self = super().__new__(cls, name)
        self.example, self.values, self.also_called = example, values, also_called
        self.needs, self.needs_group, self.on_workload = needs, needs_group, on_workload
        return self
