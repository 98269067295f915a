package dagwire

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

// NodeType is a kind of work that a [Worker] serves.
type NodeType struct {
	Name        string // What a node's type says.
	Description string
	Handler     Handler
	// ParamsSchema and OutputSchema are JSON Schemas, which the server checks. Empty allows anything.
	ParamsSchema, OutputSchema JSON
	// Idempotent lets an attempt that a crash cut off run again, without using up the node's retry.
	Idempotent bool
}

// Handler runs one attempt, in a goroutine of its own, and gives an output that marshals to JSON.
// Its context ends when the node is cancelled or times out, or a drain runs out of time. An error
// or a panic fails the attempt.
type Handler func(ctx context.Context, task *Task) (output any, err error)

// Typed makes a [Handler] of a function that takes its params decoded. Params that do not fit the
// type fail the node with INVALID_PARAMS.
func Typed[Params, Output any](handle func(context.Context, *Task, Params) (Output, error)) Handler {
	return func(ctx context.Context, task *Task) (any, error) {
		var params Params
		if err := task.Params.Decode(&params); err != nil {
			return nil, &NodeError{Reason: "INVALID_PARAMS", Message: err.Error(), Permanent: true}
		}
		return handle(ctx, task, params)
	}
}

// NodeError fails an attempt on the handler's terms. It may be wrapped.
type NodeError struct {
	Reason     string // Stable, for programs. It defaults to "FAILED".
	Message    string
	Output     any           // Kept as what the node left.
	Permanent  bool          // Drop the node's remaining attempts.
	RetryAfter time.Duration // The least time to wait for the next.
}

func (e *NodeError) Error() string { return cmp.Or(e.Message, e.Reason, "FAILED") }

func announce(types []NodeType) (served []*dagwirev1.ServedType, handlers map[string]Handler, err error) {
	if len(types) == 0 {
		return nil, nil, invalidRequest("a worker needs at least one node type")
	}
	handlers = map[string]Handler{}
	for _, each := range types {
		if each.Handler == nil {
			return nil, nil, invalidRequest("the node type %q has no handler", each.Name)
		}
		if handlers[each.Name] != nil {
			return nil, nil, invalidRequest("the node type %q is given twice", each.Name)
		}
		handlers[each.Name] = each.Handler
		served = append(served, &dagwirev1.ServedType{
			Name:             each.Name,
			Description:      each.Description,
			ParamsSchemaJson: string(each.ParamsSchema),
			OutputSchemaJson: string(each.OutputSchema),
			Idempotent:       each.Idempotent,
			CodeVersion:      codeVersion(),
		})
	}
	return served, handlers, nil
}

func unserved(_ context.Context, task *Task) (any, error) {
	return nil, fmt.Errorf("this worker does not serve the type %q", task.Type)
}
