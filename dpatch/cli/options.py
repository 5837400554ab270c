"""Arguments that commands share, and an option for each setting."""

import functools
import inspect
import shlex
from collections.abc import Callable
from typing import Annotated, Any

import typer

from dpatch.errors import InputError
from dpatch.setting_kinds import CONDITIONS, FLAG
from dpatch.settings import FIELDS, STAGE, checked, read_config

Images = Annotated[
    str, typer.Argument(metavar="IMAGES", help="A folder, a label table, an image or a store.")
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder or URL.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Run on a local cluster of N one-thread workers.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what another run wrote there.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once; the job runs on the cluster.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

RUN = tuple(name for name, stage in STAGE.items() if stage == "run")
TABLE = tuple(name for name, stage in STAGE.items() if stage == "table")
ALL = tuple(name for name in FIELDS if name != "partner")  # A partner is a table, which only TOML has.


def _option(name: str) -> inspect.Parameter:
    flag, about = "--" + name.replace("_", "-"), FIELDS[name].metadata
    annotation: Any
    if about["kind"] is FLAG:
        annotation = Annotated[
            bool | None, typer.Option(f"{flag}/--no-{flag[2:]}", help=about["help"], show_default=False)
        ]
    elif about["kind"] is CONDITIONS:
        annotation = Annotated[
            list[str] | None,
            typer.Option(flag, metavar="COLUMN=VALUE", help=f"{about['help']} May be given several times."),
        ]
    else:
        words = about["kind"].words
        annotation = Annotated[
            str | None, typer.Option(flag, metavar="VALUE", help=f"{about['help']} Takes {words}.")
        ]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_settings(names: tuple[str, ...]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each of these settings, and with ALL also --config.

    The command receives those that the user gave as its keyword `options`.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(config: str | None = None, **arguments: Any) -> None:
            given = checked({name: arguments.pop(name) for name in names})
            command(**arguments, options=(read_config(config) if config else {}) | given)

        own = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "options"
        ]
        if names is ALL:
            config = Annotated[
                str | None, typer.Option(metavar="FILE.toml", help="Settings; options override them.")
            ]
            own.append(
                inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=config)
            )
        parameters = own + [_option(name) for name in names]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def require_scheduler(detach: bool, scheduler: str | None) -> None:
    if detach and not scheduler:
        raise InputError("--detach needs a cluster that outlives this command; give --scheduler ADDRESS")


def submitted(store: object) -> None:
    from dpatch.report.text import shown

    print(shown(f"Submitted. Follow it with: dpatch status {shlex.quote(str(store))}"))
