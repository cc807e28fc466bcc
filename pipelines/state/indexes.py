"""The user's settings for pip's package indexes, in the form that uv reads."""

import configparser
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

# Each of pip's settings: uv's variable for it, how that separates a list, and another name of it.
VARIABLES = {
    "index-url": ("UV_INDEX_URL", " ", "UV_DEFAULT_INDEX"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " ", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS", ",", ""),
    "trusted-host": ("UV_INSECURE_HOST", " ", ""),
    "cert": ("SSL_CERT_FILE", " ", ""),
    "client-cert": ("SSL_CLIENT_CERT", " ", ""),
    "proxy": ("ALL_PROXY", " ", ""),
}


def index_settings(variables: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Further variables and options for uv. Its own variables go before pip's settings.

    Addresses go into variables, since other users can read a command's options.
    """
    of_pip = _pip_settings(variables)
    found = {
        name: separator.join(of_pip[setting].split())
        for setting, (name, separator, other) in VARIABLES.items()
        if of_pip.get(setting) and not (variables.get(name) or variables.get(other))
    }
    # As with pip, a release that the first index lacks may come from the next.
    found["UV_INDEX_STRATEGY"] = variables.get("UV_INDEX_STRATEGY", "unsafe-first-match")
    is_offline = of_pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return found, ["--no-index"] * is_offline


def _pip_settings(variables: Mapping[str, str]) -> dict[str, str]:
    name, given = "pip.ini" if os.name == "nt" else "pip.conf", variables.get("PIP_CONFIG_FILE", "")
    folders: list[str | Path] = [
        *platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep),
        *("/etc", Path.home() / ".pip", Path.home() / ".config/pip"),
        *(platformdirs.user_config_dir("pip", False, roaming=True), sys.prefix),
    ]
    parser = configparser.RawConfigParser()
    for file in (
        [] if given == os.devnull else [*(Path(one) / name for one in folders), Path(given)]
    ):
        with suppress(configparser.Error, UnicodeError):  # its message would quote the file
            parser.read(file)
    sections = [parser[section] for section in ("global", "install") if section in parser]
    settings = [pair for section in sections for pair in section.items()]
    settings += [(key[4:], value) for key, value in variables.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in settings}
