package dagwire

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

const metadataBytes = 64 << 10

var (
	errCancelled   = &NodeError{Reason: "CANCELLED", Message: "the node was cancelled"}
	errInterrupted = &NodeError{Reason: "INTERRUPTED", Message: "the worker shut down before the attempt ended"}
)

// attempt runs a handler, and reports its result once, however the handler ends.
func attempt(handler Handler, task *Task, log *slog.Logger, report func(*dagwirev1.Result)) {
	var result *dagwirev1.Result
	defer func() {
		if result == nil {
			err := errors.New("the handler exited its goroutine")
			value := recover()
			if value != nil {
				err = fmt.Errorf("panic: %v", value)
			}
			stack := string(debug.Stack())
			// The value may hold a secret, which only the server can mask.
			log.Error("a handler crashed", "run_id", task.RunID, "node_id", task.NodeID, "type", fmt.Sprintf("%T", value), "stack", stack)
			result = task.failure(err)
			result.Failure.Traceback = clip(fromPanic(stack), messageBytes)
		}
		task.flush()
		report(result)
	}()
	// Writing the result runs the user's code too: its Error and MarshalJSON methods.
	result = task.result(handler(task.ctx, task))
}

// fromPanic leaves out the frames that recovered, so that a stack starts where the panic did.
func fromPanic(stack string) string {
	return stack[strings.Index(stack, "\npanic(")+1:]
}

func withTimeout(ctx context.Context, milliseconds float64) (context.Context, context.CancelFunc) {
	if milliseconds == 0 {
		return ctx, func() {}
	}
	timeout := time.Duration(milliseconds * float64(time.Millisecond))
	cause := &NodeError{Reason: "TIMEOUT", Message: fmt.Sprint("timed out after ", timeout)}
	return context.WithTimeoutCause(ctx, timeout, cause)
}

func (t *Task) result(output any, failure error) *dagwirev1.Result {
	if failure != nil {
		output = nil
		if own, ok := errors.AsType[*NodeError](failure); ok {
			output = own.Output
		}
	}
	if deadline, set := t.ctx.Deadline(); set && !time.Now().Before(deadline) {
		<-t.ctx.Done() // What the handler called can notice a deadline before the context does.
	}
	stopped := context.Cause(t.ctx)
	if stopped != nil {
		failure = stopped
	}

	result := t.failure(failure)
	if stopped != nil {
		result.Failure.Cause = causeOf(stopped)
	}
	var outputErr, metadataErr error
	result.OutputJson, outputErr = encodeWithin("output", output, t.terms.ValueBytes)
	result.MetadataJson, metadataErr = t.encodeMetadata()
	if err := errors.Join(outputErr, metadataErr); err != nil && failure == nil {
		result.Failure = writeFailure(err)
	}
	return result
}

// causeOf takes what ended a handler's context, which no handler can choose.
func causeOf(stopped error) dagwirev1.FailureCause {
	switch stopped {
	case errInterrupted:
		return dagwirev1.FailureCause_FAILURE_CAUSE_SHUTDOWN
	case errCancelled, context.Canceled:
		return dagwirev1.FailureCause_FAILURE_CAUSE_HANDLER
	}
	return dagwirev1.FailureCause_FAILURE_CAUSE_TIMEOUT
}

// failure is a result with only an error, if there is one, and what the attempt has spent.
func (t *Task) failure(err error) *dagwirev1.Result {
	result := &dagwirev1.Result{Id: t.id, Failure: writeFailure(err)}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	result.Usage = t.usage
	return result
}

func (t *Task) encodeMetadata() ([]byte, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.metadata == nil {
		return nil, nil
	}
	return encodeWithin("metadata", t.metadata, metadataBytes)
}

func encodeWithin(what string, value any, limit uint64) ([]byte, error) {
	text, err := encode(what, value)
	if err != nil {
		return nil, &NodeError{Reason: "INVALID_OUTPUT", Message: err.Error(), Permanent: true}
	}
	if size := uint64(len(text)); size > limit {
		return nil, overLimit(what, size, limit)
	}
	return text, nil
}

func writeFailure(err error) *dagwirev1.Failure {
	if err == nil {
		return nil
	}
	failure := &dagwirev1.Failure{Message: clip(err.Error(), messageBytes), Cause: dagwirev1.FailureCause_FAILURE_CAUSE_HANDLER}
	if own, ok := errors.AsType[*NodeError](err); ok {
		failure.Reason = clip(own.Reason, nameBytes)
		failure.Permanent = own.Permanent
		failure.RetryAfterMs = float64(max(own.RetryAfter, 0)) / float64(time.Millisecond)
	}
	return failure
}
