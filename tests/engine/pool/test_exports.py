import ast
from importlib import import_module
from pathlib import Path

from hwlease.engine import pool


def test_every_name_that_type_checkers_see_can_be_imported():
    (block,) = (node for node in ast.parse(Path(pool.__file__).read_text()).body if isinstance(node, ast.If))
    assert block.body
    for statement in block.body:
        for alias in statement.names:
            assert getattr(pool, alias.name) is getattr(import_module(statement.module), alias.name)
