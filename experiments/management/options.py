"""Command-line options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable

from experiments.config import machine


def make_int_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_int(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {maximum}")
        return int(text)

    return parse_int


def parse_host(text: str) -> str:
    if not (name := text.strip("[] ")):
        raise ArgumentTypeError("give an address, such as 127.0.0.1 or 0.0.0.0")
    return name


def add_port_option(parser: ArgumentParser, option: str, default: int, help_prefix: str) -> None:
    parser.add_argument(
        option,
        type=make_int_parser(1, 65535),
        default=default,
        help=f"{help_prefix} port (default {default})",
    )


def add_bind_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        type=parse_host,
        default="127.0.0.1",
        help="the address to listen on; 0.0.0.0 lets other machines in (default 127.0.0.1)",
    )
    add_port_option(parser, "--port", 8000, "the web server's")


def add_workers_option(parser: ArgumentParser, min_count: int) -> None:
    parser.add_argument(
        "--workers",
        type=make_int_parser(min_count, 1024),
        default=machine.get_core_count(),
        metavar="N",
        help="how many processes run trials (default: one a core)",
    )
