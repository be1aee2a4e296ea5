"""The engine, its jobs, its stores and its HTTP interface."""

import sys

import structlog

# structlog would print to standard output, which is for a command's results.
structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))
