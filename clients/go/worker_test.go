package dagwire

import (
	"context"
	"errors"
	"testing"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func giveNodeID(_ context.Context, task *Task) (any, error) { return task.NodeID, nil }

func TestAResultIsSentOnEachStreamUntilItIsAcknowledged(t *testing.T) {
	p := startWorker(t, Worker{}, giveNodeID)
	first := p.welcome(never)
	first.assign("a")
	first.result()
	first.end <- status.Error(codes.Internal, "broken")

	second := p.welcome(never)
	equal(t, second.first.Hello.WorkerId, first.first.Hello.WorkerId)
	equal(t, second.first.Hello.Connection > first.first.Hello.Connection, true)
	equal(t, len(second.first.Hello.Held), 1)
	equal(t, keyOf(second.first.Hello.Held[0]), keyOf(idOf("a")))
	result, _ := second.result()
	equal(t, string(result.OutputJson), `"a"`)
	second.acknowledge("a")
	second.end <- nil

	equal(t, len(p.welcome(never).first.Hello.Held), 0)
}

func TestASilentStreamIsReplacedWhileHandlersGoOn(t *testing.T) {
	release := make(chan struct{})
	p := startWorker(t, Worker{}, func(ctx context.Context, _ *Task) (any, error) {
		<-release
		return "done", ctx.Err()
	})
	// The work comes with the Welcome, so that no delay can make the stream die before it.
	(<-p.streams).say(&dagwirev1.WorkResponse{
		Welcome:     &dagwirev1.Welcome{HeartbeatMs: 10, ValueBytes: 100},
		Assignments: []*dagwirev1.Assignment{{Id: idOf("a"), Type: "work"}},
	})

	second := p.welcome(never)
	equal(t, len(second.first.Hello.Held), 1)
	close(release)
	result, _ := second.result()
	equal(t, string(result.OutputJson), `"done"`)
}

func TestARefusedWorkerGivesUp(t *testing.T) {
	for code, kind := range map[codes.Code]error{
		codes.InvalidArgument:  ErrInvalidRequest,
		codes.Unauthenticated:  ErrUnauthenticated,
		codes.PermissionDenied: ErrPermissionDenied,
	} {
		p := startWorker(t, Worker{}, giveNodeID)
		(<-p.streams).end <- status.Error(code, "no")
		equal(t, errors.Is(<-p.exited, kind), true)
	}
}

func TestADrainRunsLateWorkAndIsRepeatedOnANewStream(t *testing.T) {
	p := startWorker(t, Worker{Grace: time.Hour}, giveNodeID)
	first := p.welcome(never)
	p.drain()
	equal(t, first.hear().Draining, true)
	first.assign("late")
	result, _ := first.result()
	equal(t, string(result.OutputJson), `"late"`)
	first.end <- status.Error(codes.Unavailable, "restarting")

	second := p.welcome(never)
	equal(t, second.first.Draining, true)
	second.result()
	second.acknowledge("late")
	second.end <- nil
	equal(t, <-p.exited, nil)
}

func TestAHandlerThatOutlastsTheGraceIsInterruptedEvenIfItNeverReturns(t *testing.T) {
	started := make(chan context.Context)
	p := startWorker(t, Worker{Grace: time.Millisecond}, func(ctx context.Context, _ *Task) (any, error) {
		started <- ctx
		select {}
	})
	stream := p.welcome(never)
	stream.assign("a")
	ctx := <-started
	p.drain()
	result, _ := stream.result()
	equal(t, result.Failure.GetReason(), "INTERRUPTED")
	equal(t, ctx.Err(), context.Canceled)
}

func TestAWorkerThatCouldNeverServeIsRefusedAtOnce(t *testing.T) {
	fine := NodeType{Name: "a", Handler: giveNodeID}
	for want, worker := range map[string]Worker{
		`the node type "a" has no handler`:                         {Types: []NodeType{{Name: "a"}}},
		`the node type "a" is given twice`:                         {Types: []NodeType{fine, fine}},
		"a worker needs at least one node type":                    {},
		"the capacity is -1, not from 1 to 100000":                 {Types: []NodeType{fine}, Capacity: -1},
		"the worker's name or one of its types is not valid UTF-8": {Types: []NodeType{fine}, Name: "\xff"},
	} {
		worker.Server = listen(t, func(*grpc.Server) {})
		equal(t, worker.Run(context.Background()).Error(), want)
	}
}
