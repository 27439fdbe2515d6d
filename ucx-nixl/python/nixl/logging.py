"""Loggers below "nixl", whose level is `NIXL_LOG_LEVEL` and by default INFO."""

import functools
import logging
import os
import sys

_OTHER_NAMES = {"TRACE": "DEBUG", "WARN": "WARNING", "FATAL": "CRITICAL"}


def set_log_level_by_env(nixl_logger: logging.Logger) -> None:
    """Applies `NIXL_LOG_LEVEL`, if it is set."""
    name = os.environ.get("NIXL_LOG_LEVEL", "").upper()
    try:
        nixl_logger.setLevel(_OTHER_NAMES.get(name, name) or nixl_logger.level)
    except ValueError:
        nixl_logger.warning("NIXL_LOG_LEVEL must be TRACE, DEBUG, INFO, WARN, ERROR or FATAL")


@functools.cache
def setup_logging() -> None:
    """Sends the log to standard output, as NIXL does. Only the first call has an effect."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s NIXL %(levelname)s %(message)s"))
    logger = logging.getLogger("nixl")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    set_log_level_by_env(logger)


def get_logger(name: str) -> logging.Logger:
    """The logger for a module."""
    setup_logging()
    return logging.getLogger("nixl." + name.lstrip("_"))
