"""Whether a plug-in has the methods that a greedy evaluation of it needs."""

import ast
import inspect
from contextlib import suppress
from dataclasses import dataclass, field

from agents.learners.base import Learner


@dataclass
class _AttributeUsage:
    """The attributes of `self` in a method, and in the methods that it calls."""

    used: set[str] = field(default_factory=set)
    modified: set[str] = field(default_factory=set)  # In place too, or by a call of their method.
    assigned: set[str] = field(default_factory=set)  # By `self.name = value`.


def find_evaluation_error(learner: type[Learner]) -> str | None:
    """Return why `learner` would explore in evaluation episodes, or act on a stale context."""
    if learner.learn is Learner.learn and learner.prepare is Learner.prepare:
        return None  # It never sees a reward, so its policy is fixed.
    act_usage = _analyze_method(learner, "act_greedily")
    if learner.act_greedily is Learner.act_greedily and "learning" not in act_usage.used:
        return (
            "it does not define `act_greedily`, so it would explore; define it, and `follow` if "
            "`learn` updates a context"
        )
    if learner.follow is not Learner.follow:
        return None
    learn_usage, reset_usage = (
        _analyze_method(learner, name) for name in ("learn", "begin_episode")
    )
    context = learn_usage.assigned | (learn_usage.modified & reset_usage.modified)
    if stale_attributes := sorted((context & act_usage.used) - act_usage.assigned - {"random"}):
        return (
            f"`learn` updates self.{stale_attributes[0]}, which `act_greedily` reads, and it does "
            "not define `follow` to update it in evaluation"
        )
    return None


def _analyze_method(learner: type[Learner], method_name: str) -> _AttributeUsage:
    usage, pending = _AttributeUsage(), [method_name]
    while pending:
        for node in _list_nodes(getattr(learner, pending.pop(), None)):
            if name := _get_attribute_name(node):
                if name not in usage.used:
                    pending.append(name)
                usage.used.add(name)
                if isinstance(getattr(node, "ctx", None), ast.Store):
                    usage.modified.add(name)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                usage.modified.add(_get_attribute_name(node.func.value))
            if isinstance(node, ast.Assign):
                targets = [t for target in node.targets for t in getattr(target, "elts", [target])]
                usage.assigned |= {target.attr for target in targets if _is_self_attribute(target)}
    return usage


def _list_nodes(attribute: object) -> list[ast.AST]:
    """Return the syntax nodes of a method or property. Any other class attribute has none."""
    function = attribute.fget if isinstance(attribute, property) else attribute
    if inspect.isfunction(function):
        with suppress(OSError, SyntaxError):  # A generated function has no source.
            source = inspect.getsource(function)
            return list(
                ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source))
            )
    return []


def _get_attribute_name(node: ast.AST) -> str:
    """`name` for an expression such as `self.name[index].field`, and otherwise ""."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute) and _is_self_attribute(node):
            return node.attr
        node = node.value
    return ""


def _is_self_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
