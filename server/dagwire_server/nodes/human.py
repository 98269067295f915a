"""The `human` type. It has no handler: the core asks, and waits."""

from dagwire.v1.events_pb2 import WAIT_KIND_PERSON
from dagwire_server.base.limits import APPROVER_COUNT, ID_CHARS, QUESTION_BYTES
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    as_text,
    described,
    known,
    object_schema,
    review_by,
)


def _check(params: Json) -> None:
    for name in ("prompt", "schema"):
        if (size := len(as_text(known(params, name)).encode())) > QUESTION_BYTES:
            message = f"the size of {name} is {size:,}, over the limit of {QUESTION_BYTES:,}"
            raise ObjectionError(name, message, "put long text in context", "LIMIT_EXCEEDED")
    if (schema := known(params, "schema")) is not None:
        try:
            Schema(schema, from_plan=True)
        except InvalidSchemaError as error:
            raise ObjectionError(
                "schema", f"invalid schema: {error}", "write a JSON Schema"
            ) from None


HUMAN = Builtin(
    TypeInfo(
        name="human",
        description="Ask a person to approve or reject, and wait for the answer.",
        params_schema=object_schema(
            ["prompt"],
            prompt=described("string", "The question."),
            context=described(None, "Whatever the person needs in order to decide."),
            schema=described("object", "A JSON Schema of the data that an approval must bring."),
            approvers=described(
                "array",
                "The names of those who may answer. Leave it out to let anyone.",
                items={"type": "string", "minLength": 1, "maxLength": ID_CHARS},
                minItems=1,
                maxItems=APPROVER_COUNT,
            ),
            not_submitter=described("boolean", "If true, the run's submitter may not answer."),
            auto_approve=described("boolean", "If true, the node passes without asking."),
        ),
        output_schema=object_schema(
            ["approved", "by", "comment", "data", "automatic"],
            approved=described("boolean", "False in what a rejected node leaves."),
            by=described("string", "Who answered."),
            comment=described("string", "What they said."),
            data=described(None, "What they gave, or null."),
            automatic=described("boolean", "Whether auto_approve passed it."),
        ),
        idempotent=True,
        wait=WAIT_KIND_PERSON,
        review=review_by(_check),
    )
)
