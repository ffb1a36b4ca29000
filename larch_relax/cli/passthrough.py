"""Commands with GNU's options, which depend on order and take one dash or two. click passes them on."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class PassThrough(click.Command):
    """The callback takes `arguments`. `spellings` gives the options, for shell completion."""

    def __init__(
        self, callback: Callable[[tuple[str, ...]], None], spellings: Callable[[], Iterable[str]]
    ) -> None:
        arguments = click.Argument(
            ["arguments"], nargs=-1, type=click.UNPROCESSED, shell_complete=_complete_file
        )
        super().__init__(None, None, callback, [arguments], help=callback.__doc__, add_help_option=False)
        self.spellings = spellings

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(option) for option in self.spellings() if option.startswith(incomplete)]


def _complete_file(context: click.Context, parameter: click.Parameter, word: str) -> list["CompletionItem"]:
    return click.Path().shell_complete(context, parameter, word)
