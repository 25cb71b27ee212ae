"""The names that the code offers today, in the form of `interface.json`."""

import dataclasses
import inspect

import typer

import newkind


def commands(app):
    """Each command's flags."""
    return {
        name: [
            word
            for parameter in command.params
            for word in (*parameter.opts, *parameter.secondary_opts)
            if word.startswith("-")
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }


def python_api():
    names = {
        name: list(inspect.signature(getattr(newkind, name)).parameters)
        for name in ("discover", "predict")
    }
    return names | {"Prediction": [field.name for field in dataclasses.fields(newkind.Prediction)]}
