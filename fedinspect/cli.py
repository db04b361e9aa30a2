"""The command line. It only hands arguments on, and imports nothing heavy until it must."""

import atexit
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import fedinspect
from fedinspect.errors import InputError, printable
from fedinspect.machine import FASTEST_KERNELS

app = typer.Typer(
    help="Federated learning on Flower: who contributed what, and what the model was trained on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_state = {"resumable": False}
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="By default, a new folder in runs/.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")
]


@app.command()
def demo(out: Out = None) -> None:
    """Run the whole pipeline on generated reviews."""
    run(Path(__file__).with_name("demo.toml"), out=out)


@app.command()
def run(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml|APP_FOLDER")],
    overrides: Set = None,
    out: Out = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Continue a run that was stopped, or add rounds to one."),
    ] = False,
) -> None:
    """Train a federation or a Flower app, score its clients and inspect its model."""
    from fedinspect.config.loading import load_config, parse_overrides
    from fedinspect.results.folder import next_free

    settings = parse_overrides(overrides or [])
    sweeps = not config.is_dir() and load_config(config, settings).sweep
    out = out or next_free(Path("runs", config.resolve().stem), resume)
    _state["resumable"] = True
    start = fedinspect.sweep if sweeps else fedinspect.run
    _show(start(config, settings=settings, out=out, resume=resume), out)


@app.command()
def inspect(
    model: Annotated[
        str, typer.Argument(help="A run folder, a .keras file, or a Hugging Face or TF Hub model.")
    ],
    candidates: Annotated[
        Path,
        typer.Option(metavar="FILE|DIR", help="Rows of the origins in question, or text files."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the result.")],
    proxy: Annotated[
        Path | None, typer.Option(metavar="FILE|DIR", help="Rows known to be unused.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Ask whether these very rows were trained on.")
    ] = False,
    base: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The pretrained model that it started from.")
    ] = None,
    text: Annotated[str, typer.Option(metavar="COL", help="The column of texts.")] = "text",
    label: Annotated[
        str, typer.Option(metavar="COL", help="The column of labels, if any.")
    ] = "label",
    origin: Annotated[str, typer.Option(metavar="COL", help="The column of origins.")] = "origin",
    max_tokens: Annotated[
        int | None,
        typer.Option(metavar="N", help="As the model was trained; by default, as it shows."),
    ] = None,
    rate: Annotated[float, typer.Option(metavar="ALPHA", help="The false-positive rate.")] = 0.05,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    overrides: Set = None,
) -> None:
    """Ask which origins a language model was trained on, and how diverse and fair they are."""
    from fedinspect.config.loading import parse_overrides

    result = fedinspect.inspect(
        model,
        candidates,
        proxy,
        base=base,
        exact=exact,
        text=text,
        label=label,
        origin=origin,
        max_tokens=max_tokens,
        rate=rate,
        seed=seed,
        settings=parse_overrides(overrides or []),
        out=out,
    )
    _show(result, out)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    tokens: Annotated[
        bool,
        typer.Option(help="Keep the tokens behind each verdict, or remove them from every file."),
    ] = True,
) -> None:
    """Write a finished run's report again, and print its summary."""
    from fedinspect.report.files import remove_tokens, write_page
    from fedinspect.results.folder import SWEEP

    result = fedinspect.load_sweep(folder) if (folder / SWEEP).exists() else fedinspect.load(folder)
    (write_page if tokens else remove_tokens)(result, folder)
    _show(result, folder)


def _show(result: Any, folder: Path) -> None:
    from fedinspect.report.terminal import print_summary

    print_summary(result, folder)


def main() -> None:
    from fedinspect.plugins import empty_users_modules

    # A user's module may import TensorFlow before we do.
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", **FASTEST_KERNELS, **os.environ}
    atexit.register(empty_users_modules)
    _state["resumable"] = False

    def stop(cause: str) -> None:
        advice = " A run that has begun continues with --resume." * _state["resumable"]
        print(f"{cause}.{advice}", file=sys.stderr)
        sys.exit(1)

    try:
        app()
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        stop(f"Error: {error}")
    except SystemExit as ending:
        if ending.code == 130:  # Typer's code for Ctrl-C
            stop("Interrupted")
        raise
