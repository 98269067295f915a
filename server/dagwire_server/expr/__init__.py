"""Conditions and `${{ }}` templates: parsed once, evaluated often.

text -> `tokens` -> `grammar` (a tree) -> `compiler` (closures) -> `expression` and `template`

lark, python-jsonpath and RE2 are each imported by the first expression that needs them.
"""

from dagwire_server.expr.errors import EvaluationError, ExpressionSyntaxError
from dagwire_server.expr.expression import Expression, parse_condition, parse_expression
from dagwire_server.expr.lookalikes import Lookalikes, may_hold_lookalikes
from dagwire_server.expr.scope import Reads, Scope, StandIns
from dagwire_server.expr.template import Template, compile_template, may_hold_templates
from dagwire_server.expr.tokens import is_one_template

__all__ = [
    "EvaluationError",
    "Expression",
    "ExpressionSyntaxError",
    "Lookalikes",
    "Reads",
    "Scope",
    "StandIns",
    "Template",
    "compile_template",
    "is_one_template",
    "may_hold_lookalikes",
    "may_hold_templates",
    "parse_condition",
    "parse_expression",
]
