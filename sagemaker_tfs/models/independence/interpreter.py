"""Run a signature on what is known of its tensors, through the functions that it calls.

The proof is that if a batch succeeds, each part of it would succeed with the same rows. A batch
may fail where its parts would not, since it is then run again in parts. `_output_shapes` is never
read, because engines do not enforce it.
"""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from sagemaker_tfs.errors import ServingError, quoted
from sagemaker_tfs.models.graphs import Graph, changes_state, node_name
from sagemaker_tfs.models.independence.folding import COUNTS, FOLDS, fold
from sagemaker_tfs.models.independence.rules import KEEP_BLOCKS, RULES, Rule
from sagemaker_tfs.models.independence.summaries import summarize
from sagemaker_tfs.models.independence.values import (
    MOST_ITEMS,
    UNKNOWN,
    N,
    Node,
    Size,
    Unproved,
    Value,
    declared,
    describe,
    require,
)
from sagemaker_tfs.protos import tensorflow as tf

_MOST_STEPS = 50_000
_MOST_DEPTH = 64
_PASS_THROUGH = frozenset(
    """Identity IdentityN NoOp PlaceholderWithDefault PreventGradient ReadVariableOp Snapshot
    StopGradient""".split()  # noqa: SIM905
)
_MALFORMED = (ArithmeticError, LookupError, ServingError, TypeError, ValueError)


class _Obstacle(Exception):
    """The text is the whole phrase for the user."""


def obstacle(graph: Graph, signature: tf.SignatureDef) -> str | None:
    """Say what prevents merging requests, or return None if merging is proved safe.

    The proof assumes that all inputs have the same number of rows and their declared shapes, and
    that merged requests agree on the other free dimensions.
    """
    try:
        _Interpreter(graph).prove(signature)
    except _Obstacle as found:
        return str(found)
    except _MALFORMED:
        return "the graph is malformed"
    return None


class _Scope:
    """The results of the nodes that have run, outside functions or in one call."""

    def __init__(self, given: Mapping[str, Value]) -> None:
        self.results = {name: [value] for name, value in given.items()}
        self.outputs: dict[str, Sequence[str]] = {}

    def __getitem__(self, tensor: str) -> Value:
        """Read `node`, `node:index` or, in a function, `node:output:index`."""
        name, *path = tensor.split(":")
        index = int(path.pop()) if path else 0
        if path and (outputs := self.outputs.get(name)):
            index += outputs.index(path[0])
        return self.results[name][index]


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._bodies: dict[str, list[tf.NodeDef]] = {}
        self._steps = self._depth = 0

    def prove(self, signature: tf.SignatureDef) -> None:
        fed = {}
        for name, info in sorted(signature.inputs.items()):
            shape = declared(info.tensor_shape)
            if not shape or not isinstance(shape[0], Size) or not info.name:
                raise _Obstacle(f"input {quoted(name)} declares no free first dimension")
            fed[info.name.removesuffix(":0")] = Value((N, *shape[1:]))
        if not fed or not signature.outputs:
            raise _Obstacle("the signature has no inputs or no outputs")
        needed = self._graph.needed_for((info.name for info in signature.outputs.values()), fed)
        # Feeding a node replaces its result, but it still runs for those that wait for it.
        for name in {tensor[1:] for node in needed for tensor in node.input if tensor[:1] == "^"}:
            if name in fed and self._graph.nodes[name].op != "Placeholder":
                raise _Obstacle(f"{describe(self._graph.nodes[name])} runs although it is fed")
        scope = self._run(_ordered(needed), fed)
        for name, info in sorted(signature.outputs.items()):
            if not info.name or (scope[info.name].shape or ())[:1] != (N,):
                source = self._graph.nodes.get(node_name(info.name))
                origin = f", from {describe(source)}," if source else ""
                raise _Obstacle(f"output {quoted(name)}{origin} lacks a row for each input row")

    def _run(self, nodes: Iterable[tf.NodeDef], given: Mapping[str, Value]) -> _Scope:
        scope = _Scope(given)
        for definition in nodes:
            if (steps := self._steps + 1) > _MOST_STEPS:
                raise _Obstacle(f"the graph runs more than {_MOST_STEPS} ops")
            self._steps = steps
            try:
                node = Node(definition, [scope[t] for t in definition.input if t[0] != "^"])
                scope.results[definition.name] = self._evaluate(node)
            except Unproved as reason:
                raise _Obstacle(f"{describe(definition)} {reason}") from None
            except _MALFORMED:
                raise _Obstacle(f"{describe(definition)} has unexpected operands") from None
            if function := self._graph.functions.get(node.op):
                scope.outputs[definition.name] = [a.name for a in function.signature.output_arg]
            elif rule := RULES.get(node.op):
                scope.outputs[definition.name] = rule.outputs
        return scope

    def _evaluate(self, node: Node) -> list[Value]:
        if node.op in self._graph.functions:
            return self._call(node.op, node.operands)
        if node.op in _PASS_THROUGH:
            return list(node.operands)
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._call(node.attr("f").func.name, node.operands)
        if node.op in ("If", "StatelessIf"):
            return self._branch(node)
        if node.op in ("While", "StatelessWhile"):
            return self._loop(node)
        if node.op == "Assert":
            if not node.operands[0].is_check:
                _require_shared(node.operands[0])
            return []
        if summary := summarize(node):
            return [summary]
        if rule := RULES.get(node.op):
            return _apply(rule, node)
        require(node.op != "Placeholder", "is not among the inputs")
        require(not changes_state([(node.definition, {})]), "changes the model's state")
        raise Unproved("is not known to keep rows apart")

    def _call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        """Run every node, since one that no result needs may still have an effect."""
        function = self._graph.functions[name]
        if name not in self._bodies:
            self._bodies[name] = _ordered(_without_unread_slices(function))
        names = (argument.name for argument in function.signature.input_arg)
        require(self._depth < _MOST_DEPTH, "nests functions too deeply")
        self._depth += 1
        scope = self._run(self._bodies[name], dict(zip(names, arguments, strict=True)))
        self._depth -= 1
        return [
            scope[function.ret.get(result.name, "")] for result in function.signature.output_arg
        ]

    def _branch(self, node: Node) -> list[Value]:
        condition, *arguments = node.operands
        then, otherwise = (node.attr(f"{side}_branch").func.name for side in ("then", "else"))
        if condition.is_check and self._asserts_condition(node, otherwise):
            return self._call(then, arguments)
        _require_shared(condition)
        results = zip(self._call(then, arguments), self._call(otherwise, arguments), strict=True)
        return [_either(*pair) for pair in results]

    def _loop(self, node: Node) -> list[Value]:
        """Forget what differs between turns, until what is left holds for every turn."""
        state, before = list(node.operands), None
        while state != before:
            before, after = state, self._call(node.attr("body").func.name, state)
            state = [_either(*pair) for pair in zip(before, after, strict=True)]
        _require_shared(self._call(node.attr("cond").func.name, state)[0])
        return state

    def _asserts_condition(self, node: Node, otherwise: str) -> bool:
        """Recognize the guard that tf.Assert writes, whose second branch always fails."""
        function = self._graph.functions[otherwise]
        condition, *passed = node.definition.input
        pairs = zip(function.signature.input_arg, passed, strict=False)
        names = {argument.name for argument, tensor in pairs if tensor == condition}
        body = Graph(tf.GraphDef(node=function.node_def)).needed_for(function.ret.values())
        return any(inner.op == "Assert" and inner.input[0] in names for inner in body)


def _require_shared(value: Value) -> None:
    if value.summary:
        raise Unproved(f"depends on all the rows, through {value.summary.origin}")
    require(value.is_shared, "decides once for all the rows")


def _apply(rule: Rule, node: Node) -> list[Value]:
    operands = node.operands
    for operand in operands:
        if operand.summary:
            _require_shared(operand)
        require(operand.blocks == 1 or node.op in (*KEEP_BLOCKS, "BatchToSpaceND"))
    has_rows = [at for at, operand in enumerate(operands) if operand.has_rows]
    require(all(at in rule.rows for at in has_rows), "takes a size or a weight from the rows")
    counts = [at for at, operand in enumerate(operands) if operand.counts_rows]
    try:
        found = rule.infer(node)
    except Unproved:
        if has_rows or counts:
            raise
        return [Value()] * max(len(rule.outputs), 1)  # Whatever shared operands give is shared.
    blocks = operands[0].blocks if node.op in KEEP_BLOCKS else 1
    results = found if isinstance(found, list) else [Value(found, blocks=blocks)]
    for result in results:
        shape = result.shape or ()
        require(len(shape) <= MOST_ITEMS, UNKNOWN)
        axes = sum(dim.symbols.count(0) for dim in shape if isinstance(dim, Size))
        require(axes <= 1, "pairs each row with every other")
        require(axes or not has_rows or result.items is not None)
    if folded := _folded(node, results):
        return folded
    require(all(at in rule.counts for at in counts), COUNTS)
    return results


def _folded(node: Node, results: list[Value]) -> list[Value] | None:
    """Add their elements to the results of an op that computes a shape."""
    if node.op not in FOLDS or not results or (length := results[0].length) is None:
        return None
    if all(operand.items is None for operand in node.operands):
        return None
    try:
        items = fold(node)
    except (Unproved, *_MALFORMED):
        return None
    if len(items) != length * len(results):
        return None
    return [Value(r.shape, items[at * length : (at + 1) * length]) for at, r in enumerate(results)]


def _either(first: Value, second: Value) -> Value:
    """Describe a tensor that is one of two, by a choice that is the same for every batch."""
    if first == second:
        return first
    require(first.is_shared and second.is_shared, "gives results whose shapes may differ")
    return Value(first.shape if first.shape == second.shape else None)


def _without_unread_slices(function: tf.FunctionDef) -> list[tf.NodeDef]:
    """Keras 2 slices out a first row only to ask for its type. Engines drop that op."""
    tensors = [*function.ret.values(), *(t for node in function.node_def for t in node.input)]
    read = set(map(node_name, tensors))
    return [node for node in function.node_def if node.op != "StridedSlice" or node.name in read]


def _ordered(nodes: Iterable[tf.NodeDef]) -> list[tf.NodeDef]:
    named = {node.name: node for node in nodes}
    sorter = TopologicalSorter({name: map(node_name, node.input) for name, node in named.items()})
    try:
        return [named[name] for name in sorter.static_order() if name in named]
    except CycleError as error:
        raise _Obstacle(f"{describe(named[error.args[1][0]])} is in a loop") from None
