"""The image's health check: exits with 0 if the server or worker at DAGWIRE_HEALTH is ready."""

import os
import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

_TIMEOUT_SECONDS = 5

address = os.environ["DAGWIRE_HEALTH"]
with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
    try:
        answer = HealthStub(channel).Check(
            HealthCheckRequest(service="readiness"), timeout=_TIMEOUT_SECONDS
        )
    except grpc.RpcError as error:
        sys.exit(f"no answer from {address}: {error.details()}")
if answer.status != HealthCheckResponse.SERVING:
    sys.exit(f"{address} is not ready")
