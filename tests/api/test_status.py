import grpc

from dagwire_server.api.rpc.status import translate
from dagwire_server.base.errors import WrongStateError


def test_a_refusal_has_the_status_of_its_base_class():
    class ParticularError(WrongStateError):
        reason = "PARTICULAR"

    code, message, (info,) = translate(ParticularError("no"))
    assert (code, message, info.reason) == (grpc.StatusCode.FAILED_PRECONDITION, "no", "PARTICULAR")
