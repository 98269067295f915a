package dagwire

import (
	"context"
	"log/slog"
	"sync"

	"dagwire.invalid/dagwire/dagwirev1"
)

// workload is the attempts that a worker holds: assigned, and not yet acknowledged. It outlives the
// worker's streams.
type workload struct {
	handlers map[string]Handler
	log      *slog.Logger
	outbox   *outbox
	files    func() (*Client, error) // Gives the client through which handlers reach files.
	// ctx is the parent of every handler's. Once it has ended, no handler starts.
	ctx  context.Context
	stop context.CancelCauseFunc

	mutex sync.Mutex
	held  map[attemptKey]*holding
}

type attemptKey struct {
	runID, nodeID string
	attempt       uint32
	sequence      uint64
}

// holding has a task while its handler runs, and then a result.
type holding struct {
	id     *dagwirev1.AttemptId
	cancel context.CancelCauseFunc
	task   *Task
	result *dagwirev1.Result
}

func keyOf(id *dagwirev1.AttemptId) attemptKey {
	return attemptKey{id.GetRunId(), id.GetNodeId(), id.GetAttempt(), id.GetSequence()}
}

func newWorkload(ctx context.Context, handlers map[string]Handler, log *slog.Logger) *workload {
	l := &workload{handlers: handlers, log: log, outbox: newOutbox(), held: map[attemptKey]*holding{}}
	l.ctx, l.stop = context.WithCancelCause(ctx)
	return l
}

func (l *workload) receive(response *dagwirev1.WorkResponse, terms *dagwirev1.Welcome) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, assignment := range response.Assignments {
		if l.held[keyOf(assignment.Id)] == nil {
			l.start(assignment, terms)
		}
	}
	for _, id := range response.Cancels {
		if held := l.held[keyOf(id)]; held != nil {
			held.cancel(errCancelled)
		}
	}
	for _, acknowledgement := range response.Acknowledgements {
		key := keyOf(acknowledgement.Id)
		if held := l.held[key]; held != nil && held.result != nil {
			delete(l.held, key)
			l.outbox.acknowledge(key)
		}
	}
}

func (l *workload) start(assignment *dagwirev1.Assignment, terms *dagwirev1.Welcome) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	ctx, stopTimer := withTimeout(ctx, assignment.TimeoutMs)
	task := newTask(ctx, assignment, l.outbox, terms)
	task.files = l.files
	held := &holding{id: assignment.Id, cancel: cancel, task: task}
	l.held[keyOf(held.id)] = held

	handler := l.handlers[assignment.Type]
	if handler == nil || l.ctx.Err() != nil {
		handler = unserved // If the context has ended, the result is its cause.
	}
	go attempt(handler, task, l.log, func(result *dagwirev1.Result) {
		stopTimer()
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.settle(held, result)
	})
}

// settle keeps an attempt's first result.
func (l *workload) settle(held *holding, result *dagwirev1.Result) {
	if held.result == nil {
		held.cancel(nil)
		held.task, held.result = nil, result
		l.outbox.addResult(result)
	}
}

// interrupt gives up on the handlers that still run, without waiting for them to return.
func (l *workload) interrupt() {
	l.stop(errInterrupted)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, held := range l.held {
		if held.task != nil {
			result := held.task.failure(errInterrupted)
			result.Failure.Cause = causeOf(errInterrupted)
			l.settle(held, result)
		}
	}
}

// reopen queues every total and every unacknowledged result for a new stream, and gives the ids
// for its Hello.
func (l *workload) reopen() (ids []*dagwirev1.AttemptId) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.outbox.beginStream()
	for _, held := range l.held {
		ids = append(ids, held.id)
		if held.result != nil {
			l.outbox.addResult(held.result)
		} else {
			held.task.resendUsage()
		}
	}
	return ids
}

// results gives those that are not acknowledged.
func (l *workload) results() (results []*dagwirev1.Result) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, held := range l.held {
		if held.result != nil {
			results = append(results, held.result)
		}
	}
	return results
}

// replace changes an attempt's result for the next stream.
func (l *workload) replace(result *dagwirev1.Result) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.held[keyOf(result.Id)].result = result
}

func (l *workload) size() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return len(l.held)
}
