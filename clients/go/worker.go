package dagwire

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	defaultCapacity = 256
	largestCapacity = 100_000
	defaultGrace    = 20 * time.Second
	// How long the results of a drain that ran out of time may take to be acknowledged.
	partingTimeout = 5 * time.Second
)

// Worker serves node types. Only Types is required.
type Worker struct {
	Server Config
	Types  []NodeType
	// Name is for people. It defaults to the host's.
	Name string
	// Capacity is how many attempts run at once; 256 by default.
	Capacity int
	// Grace is how long handlers may go on once the worker drains; 20 seconds by default.
	Grace time.Duration
	// Health is a HOST:PORT for gRPC health checks: "liveness" passes while Run does, and
	// "readiness" while the worker has a stream. Empty opens no port.
	Health string
	// OnConnect is called each time that the server accepts the worker, and must not block. From
	// the first time on, graphs may use its types.
	OnConnect func()
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Run serves until ctx ends, and then drains: it takes no more work, lets its handlers finish, and
// returns nil once the server has their results. Handlers that outlast Grace are cancelled and
// reported as INTERRUPTED. They get ctx's values, but not its end.
//
// Run waits for a server that is away, however long. It gives an error if the server refuses the
// worker, or if results are left undelivered after a drain.
func (w Worker) Run(ctx context.Context) error {
	endpoint, err := newEndpoint(w.Server)
	if err != nil {
		return err
	}
	hello, handlers, err := w.introduce()
	if err != nil {
		return err
	}
	log := cmp.Or(w.Logger, slog.Default()).With("server", endpoint.Address)

	readiness := newReadiness()
	if w.Health != "" {
		stop, err := readiness.serve(w.Health)
		if err != nil {
			return err
		}
		defer stop()
	}
	files, closeFiles := lazyClient(w.Server)
	defer closeFiles()

	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	workload := newWorkload(context.WithoutCancel(ctx), handlers, log)
	workload.files = files
	defer workload.interrupt()
	defer context.AfterFunc(ctx, func() {
		if sleep(life, cmp.Or(w.Grace, defaultGrace)) == nil {
			workload.interrupt()
			_ = sleep(life, partingTimeout)
			end()
		}
	})()

	var trouble outage
	for connected, complained := false, false; ; {
		hello.Connection++
		hello.Held = workload.reopen()
		stream := session{endpoint: endpoint, workload: workload, hello: hello, draining: ctx.Done()}
		stream.onWelcome = func() {
			if connected {
				return // It only replaces a stream that was full.
			}
			connected, complained = true, false
			readiness.set(true)
			log.Info("the worker is connected")
			if w.OnConnect != nil {
				w.OnConnect()
			}
		}
		failure := stream.run(life)
		// A Welcome proves little: the stream may break at its next message, every time.
		if stream.delivered {
			trouble = outage{}
		}
		switch held := workload.size(); {
		case isRefusal(failure):
			return readStatus(failure, endpoint.Address)
		case ctx.Err() != nil && held == 0:
			return nil
		case life.Err() != nil:
			message := fmt.Sprintf("the server at %s never acknowledged %d results", endpoint.Address, held)
			return &Error{Reason: "UNAVAILABLE", Message: message, kind: ErrUnavailable}
		case stream.isFull:
			continue
		case !complained:
			log.Warn("the worker is not connected, and keeps trying", "error", failure)
		}
		connected, complained = false, true
		readiness.set(false)
		pause, _ := trouble.next(0)
		_ = sleep(life, pause)
	}
}

func (w Worker) introduce() (*dagwirev1.Hello, map[string]Handler, error) {
	if w.Capacity < 0 || w.Capacity > largestCapacity {
		return nil, nil, invalidRequest("the capacity is %d, not from 1 to %d", w.Capacity, largestCapacity)
	}
	types, handlers, err := announce(w.Types)
	if err != nil {
		return nil, nil, err
	}
	host, _ := os.Hostname()
	hello := &dagwirev1.Hello{
		WorkerId: newID(),
		Name:     cmp.Or(w.Name, host),
		Types:    types,
		Capacity: uint32(cmp.Or(w.Capacity, defaultCapacity)),
	}
	if _, err := proto.Marshal(hello); err != nil {
		return nil, nil, invalidRequest("the worker's name or one of its types is not valid UTF-8")
	}
	return hello, handlers, nil
}

// lazyClient connects at its first use, so that a worker without files has no second connection.
func lazyClient(config Config) (get func() (*Client, error), closeIfOpen func()) {
	var mutex sync.Mutex
	var client *Client
	var err error
	get = func() (*Client, error) {
		mutex.Lock()
		defer mutex.Unlock()
		if client == nil && err != ErrClosed {
			if client, err = NewClient(config); err == nil {
				client.connection.endpoint.reached.Store(true) // The worker's stream has reached it.
			}
		}
		return client, err
	}
	return get, func() {
		mutex.Lock()
		defer mutex.Unlock()
		if err = ErrClosed; client != nil {
			_ = client.Close()
		}
	}
}

func isRefusal(failure error) bool {
	code := status.Code(failure)
	return code == codes.InvalidArgument || code == codes.Unauthenticated || code == codes.PermissionDenied
}
