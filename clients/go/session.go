package dagwire

import (
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"sync"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	welcomeTimeout   = 2 * connectTimeout
	silentHeartbeats = 2
)

var errSilent = errors.New("the server fell silent")

// session is one stream of a worker.
type session struct {
	endpoint  *endpoint
	workload  *workload
	hello     *dagwirev1.Hello
	draining  <-chan struct{}
	onWelcome func()

	helloBytes int
	// These are set by the time that run returns.
	isFull    bool // It carried all that a proxy lets it, and is to be replaced at once.
	delivered bool // The server acknowledged a result.
}

// run gives the error that ended the stream, which is io.EOF after a drain. By then it has stopped
// both reading and writing, so the next Hello is right about what the worker holds.
func (s *session) run(ctx context.Context) error {
	// A stream that fell silent leaves a connection that only looks alive, so each gets its own.
	channel, err := s.endpoint.dial()
	if err != nil {
		return err
	}
	defer channel.Close()
	err = s.converse(ctx, channel)
	if status.Code(err) == codes.Internal {
		adaptToProxy(ctx, channel, s.workload, s.helloBytes)
	}
	return err
}

func (s *session) converse(ctx context.Context, channel *grpc.ClientConn) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	watchdog := time.AfterFunc(welcomeTimeout, func() { hangUp(errSilent) })
	defer watchdog.Stop()

	stream, response, err := s.greet(ctx, channel)
	if err == nil {
		terms := response.Welcome
		heartbeat := time.Duration(terms.HeartbeatMs) * time.Millisecond
		s.onWelcome()
		sender.Go(func() {
			s.send(ctx, stream, heartbeat)
		})
		for ; err == nil; response, err = stream.Recv() {
			watchdog.Stop()
			s.workload.receive(response, terms)
			s.delivered = s.delivered || len(response.Acknowledgements) > 0
			watchdog.Reset(silentHeartbeats * heartbeat)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *session) greet(ctx context.Context, channel *grpc.ClientConn) (dagwirev1.WorkerService_WorkClient, *dagwirev1.WorkResponse, error) {
	stream, err := dagwirev1.NewWorkerServiceClient(channel).Work(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return nil, nil, err
	}
	first := &dagwirev1.WorkRequest{Hello: s.hello}
	select {
	case <-s.draining:
		first.Draining, s.draining = true, nil
	default:
	}
	s.helloBytes = proto.Size(first)
	s.workload.outbox.count(first)
	// After io.EOF, it is Recv that says why.
	if err := stream.Send(first); err != nil && err != io.EOF {
		return nil, nil, err
	}
	response, err := stream.Recv()
	if err == nil && response.Welcome.GetHeartbeatMs() == 0 {
		err = errors.New("the server's first message is not a Welcome")
	}
	return stream, response, err
}

// send stops at the first failure, which ends the reading too.
func (s *session) send(ctx context.Context, stream dagwirev1.WorkerService_WorkClient, heartbeat time.Duration) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		request := &dagwirev1.WorkRequest{}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.workload.outbox.count(request)
		case <-s.draining:
			request.Draining, s.draining = true, nil
			s.workload.outbox.count(request)
		case <-s.workload.outbox.filled:
			// Handlers that are about to finish go first, so that their results share the message.
			runtime.Gosched()
			request = s.workload.outbox.take()
		}
		if request == nil && s.workload.outbox.isStreamFull() {
			// The server reads all that came before this, and then ends the stream.
			s.isFull = true
			_ = stream.CloseSend()
			return
		}
		if request != nil && stream.Send(request) != nil {
			return
		}
	}
}
