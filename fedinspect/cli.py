"""The command line. It only hands arguments on, and imports nothing heavy until it must."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import fedinspect
from fedinspect.errors import InputError, printable

app = typer.Typer(
    help="Federated learning on Flower: who contributed what, and what the model was trained on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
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
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    overrides: Set = None,
    out: Out = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue a run that was stopped.")
    ] = False,
) -> None:
    """Train a federation, score its clients and inspect its model."""
    from fedinspect.config_file import load_config, parse_overrides
    from fedinspect.run_folder import next_free

    settings = load_config(config, parse_overrides(overrides or []))
    out = out or next_free(Path("runs", config.stem), resume)
    start = fedinspect.sweep if settings.sweep else fedinspect.run
    _show(start(settings, out=out, resume=resume), out)


@app.command()
def inspect(
    model: Annotated[
        str, typer.Argument(help="A run folder, a .keras file, or a Hugging Face or TF Hub model.")
    ],
    candidates: Annotated[
        Path, typer.Option(metavar="FILE", help="Rows of the origins in question.")
    ],
    proxy: Annotated[
        Path, typer.Option(metavar="FILE", help="Rows of origins known to be unused.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the result.")],
    base: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The pretrained model that it started from.")
    ] = None,
    text: Annotated[str, typer.Option(metavar="COL", help="The column of texts.")] = "text",
    label: Annotated[str, typer.Option(metavar="COL", help="The column of labels.")] = "label",
    origin: Annotated[str, typer.Option(metavar="COL", help="The column of origins.")] = "origin",
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="As the model was trained; else 128.")
    ] = None,
    rate: Annotated[float, typer.Option(metavar="ALPHA", help="The false-positive rate.")] = 0.05,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    overrides: Set = None,
) -> None:
    """Ask which origins a BERT classifier was trained on, and how diverse and fair they are."""
    from fedinspect.config_file import parse_overrides

    result = fedinspect.inspect(
        model,
        candidates,
        proxy,
        base=base,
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
    tokens: Annotated[bool, typer.Option(help="Show the tokens behind each verdict.")] = True,
) -> None:
    """Write a finished run's report again, and print its summary."""
    from fedinspect.report.files import rewrite_report

    _show(rewrite_report(folder, tokens), folder)


def _show(result: Any, folder: Path) -> None:
    from fedinspect.report.terminal import print_summary

    print_summary(result, folder)


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. A run that has begun continues with --resume.", file=sys.stderr)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == 130:  # Typer's code for Ctrl-C
            print("Interrupted. A run that has begun continues with --resume.", file=sys.stderr)
            sys.exit(1)
        raise
