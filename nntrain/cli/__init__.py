"""The `nntrain` command, which parses its arguments, calls the API and prints."""

from nntrain.cli.entry import main
