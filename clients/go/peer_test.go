package dagwire

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc"
)

const never = 3_600_000 // As milliseconds between heartbeats.

// listen starts a server that a test scripts, for what a real one cannot be made to do on cue.
func listen(t *testing.T, register func(*grpc.Server)) Config {
	// A port could be reused while an earlier test's worker still looks for its server there.
	folder, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket's name.
	equal(t, err, nil)
	t.Cleanup(func() { os.RemoveAll(folder) })
	listener, err := net.Listen("unix", folder+"/socket")
	equal(t, err, nil)
	server := grpc.NewServer()
	register(server)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return Config{Address: "unix:" + listener.Addr().String(), Token: "test"}
}

// peer is the server's side of one worker.
type peer struct {
	dagwirev1.UnimplementedWorkerServiceServer
	t       *testing.T
	streams chan *peerStream
	drain   context.CancelFunc
	exited  chan error
}

type peerStream struct {
	dagwirev1.WorkerService_WorkServer
	t     *testing.T
	first *dagwirev1.WorkRequest
	end   chan error
}

func startWorker(t *testing.T, worker Worker, handler Handler) *peer {
	p := &peer{t: t, streams: make(chan *peerStream), exited: make(chan error, 1)}
	worker.Server = listen(t, func(server *grpc.Server) { dagwirev1.RegisterWorkerServiceServer(server, p) })
	worker.Types = []NodeType{{Name: "work", Handler: handler}}
	worker.Logger = cmp.Or(worker.Logger, slog.New(slog.NewTextHandler(io.Discard, nil)))
	var ctx context.Context
	ctx, p.drain = context.WithCancel(context.Background())
	t.Cleanup(p.drain)
	go func() { p.exited <- worker.Run(ctx) }()
	return p
}

func (p *peer) Work(stream dagwirev1.WorkerService_WorkServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	opened := &peerStream{stream, p.t, first, make(chan error, 1)}
	for streams := p.streams; ; streams = nil {
		select {
		case streams <- opened:
		case err := <-opened.end:
			return err
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (p *peer) welcome(heartbeatMs uint32) *peerStream {
	stream := <-p.streams
	terms := &dagwirev1.Welcome{HeartbeatMs: heartbeatMs, ValueBytes: 2 << 20, StreamBytes: 20 << 20}
	stream.say(&dagwirev1.WorkResponse{Welcome: terms})
	return stream
}

func (s *peerStream) say(response *dagwirev1.WorkResponse) {
	if err := s.Send(response); err != nil {
		s.t.Fatal(err)
	}
}

func (s *peerStream) hear() *dagwirev1.WorkRequest {
	request, err := s.Recv()
	if err != nil {
		s.t.Fatal(err)
	}
	return request
}

func (s *peerStream) assign(nodeIDs ...string) {
	response := &dagwirev1.WorkResponse{}
	for _, nodeID := range nodeIDs {
		response.Assignments = append(response.Assignments, &dagwirev1.Assignment{Id: idOf(nodeID), Type: "work"})
	}
	s.say(response)
}

func (s *peerStream) acknowledge(nodeID string) {
	s.say(&dagwirev1.WorkResponse{Acknowledgements: []*dagwirev1.Acknowledgement{{Id: idOf(nodeID)}}})
}

// result gives the next result, and the updates that came before it.
func (s *peerStream) result() (*dagwirev1.Result, []*dagwirev1.Update) {
	var updates []*dagwirev1.Update
	for {
		request := s.hear()
		if updates = append(updates, request.Updates...); len(request.Results) > 0 {
			return request.Results[0], updates
		}
	}
}

func idOf(nodeID string) *dagwirev1.AttemptId {
	return &dagwirev1.AttemptId{RunId: "run", NodeId: nodeID, Attempt: 1, Sequence: 2}
}

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}
