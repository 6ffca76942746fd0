import asyncio
from argparse import Namespace

from berth_arbiter.service import run as serve
from berth_cli.commands.serve import add_settings, settings
from berth_cli.status import YES

EXAMPLE = "berth serve arbiter --nats nats://127.0.0.1:4222"

configure = add_settings


def run(args: Namespace) -> int:
    asyncio.run(serve(settings(args)))
    return YES
