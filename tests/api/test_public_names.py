"""What docs/bus.md calls public exists, and `berth.client` exports nothing that the page leaves out."""

import pkgutil
import re

from berth import client
from tests.support.servers import ROOT

PAGE = (ROOT / "docs/bus.md").read_text()


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def test_the_page_names_exactly_the_exports():
    row = re.search(r"^\| `berth.client` \|(.*)", section("What is public"), re.MULTILINE)[1]
    errors = re.findall(r"`(\w+Error)`", section("The Python client"))
    assert {*re.findall(r"`(\w+)`", row), *errors} == set(client.__all__)


def test_the_loaders_and_the_methods_exist():
    loaders = re.findall(r"`(berth\.manifests\.[\w.]+)`", section("What is public"))
    assert loaders and all(map(pkgutil.resolve_name, loaders))
    methods = set(re.findall(r"`(\w+)\(", section("The Python client")))
    assert methods and methods <= set(dir(client.Client))
