"""Progress bars, shown only to a person at a terminal or a notebook."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track


class Progress:
    def __init__(self, shown: bool = False) -> None:
        self._console = Console(stderr=True)
        self._speaks = shown
        self._shown = shown and (self._console.is_terminal or self._console.is_jupyter)

    def say(self, text: str) -> None:
        """What the user should know before the work."""
        if self._speaks:
            self._console.print(text, markup=False, highlight=False, soft_wrap=True)

    def __call__[T](self, items: Iterable[T], what: str, total: int) -> Iterator[T]:
        if not self._shown:
            return iter(items)
        return iter(track(items, f"{what:<22}", total, console=self._console, transient=True))
