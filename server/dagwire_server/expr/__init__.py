"""Conditions and `${{ }}` templates: parsed once, evaluated often.

text -> `tokens` -> `grammar` (a tree) -> `compiler` (closures) -> `expression` and `template`

lark, python-jsonpath and RE2 are each imported by the first expression that needs them.
"""

from dagwire_server.expr.errors import EvaluationError, ExpressionSyntaxError
from dagwire_server.expr.expression import Expression, parse_condition, parse_expression
from dagwire_server.expr.scope import Reads, Scope
from dagwire_server.expr.template import Template, compile_template, may_hold_templates

__all__ = [
    "EvaluationError",
    "Expression",
    "ExpressionSyntaxError",
    "Reads",
    "Scope",
    "Template",
    "compile_template",
    "may_hold_templates",
    "parse_condition",
    "parse_expression",
]
