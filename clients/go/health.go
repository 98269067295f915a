package dagwire

import (
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

const healthRequestBytes = 1 << 10

// readiness is what a worker's health port answers with. It is live from the start.
type readiness struct{ statuses *health.Server }

func newReadiness() readiness {
	r := readiness{health.NewServer()}
	r.statuses.SetServingStatus("liveness", healthpb.HealthCheckResponse_SERVING)
	r.set(false)
	return r
}

func (r readiness) set(ready bool) {
	status := healthpb.HealthCheckResponse_NOT_SERVING
	if ready {
		status = healthpb.HealthCheckResponse_SERVING
	}
	r.statuses.SetServingStatus("", status)
	r.statuses.SetServingStatus("readiness", status)
}

// serve answers grpc.health.v1 without TLS or a token, as Kubernetes' probes ask.
func (r readiness) serve(address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s for health checks: %w", address, err)
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(healthRequestBytes))
	healthpb.RegisterHealthServer(server, r.statuses)
	go server.Serve(listener)
	return server.Stop, nil
}
